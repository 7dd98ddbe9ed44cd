import pytest
from temporal_rig import Rig
from temporal_server import dev_server
from temporalio.service import RPCError, RPCStatusCode


@pytest.fixture(scope="session")
def rig():
    with dev_server() as address:
        rig = Rig(address)
        yield rig
        rig.close()


@pytest.fixture
def engine(rig):
    """Every run of the behavioural suite must also survive a replay, as when its worker is replaced."""
    rig.started.clear()
    yield rig
    for run_id in rig.started:
        try:
            history = rig.history(run_id)
        except RPCError as error:  # It was refused before it reached the server.
            assert error.status == RPCStatusCode.NOT_FOUND
        else:
            rig.replay(history)
