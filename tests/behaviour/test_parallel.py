import threading

import pytest

from backout import Retry, Script
from backout_core.events import RetryScheduled, StepFinished
from engines import PATIENCE, Boom, fail, nothing, raising, report, started, statuses, undoable


class Seen:
    """Lets a handler wait until the run has reported something."""

    def __init__(self, matches):
        self.event = threading.Event()
        self.report = lambda event: matches(event) and self.event.set()

    def wait(self, _=None):
        assert self.event.wait(PATIENCE)


def settled(name):
    return Seen(lambda event: isinstance(event, StepFinished) and event.report.name == name)


@pytest.fixture
def concurrent(engine):
    if not engine.concurrent:
        pytest.skip("runs a parallel phase in declared order")
    return engine


def test_siblings_and_their_rollbacks_see_the_phases_start_and_their_own_output(engine, log):
    def note(context):
        log.append((context.step, dict(context.ctx)))

    script = (
        Script("s")
        .add_step("start", lambda s: {"x": 0, "old": 0})
        .add_phase("P", parallel=True)
        .add_step("a", lambda s: {"x": "a", "a": 1}, clean=["old"])
        .add_step("b", lambda s: note(s) or {"b": 1}, rollback=note, rollback_keys=["x", "a", "b"])
        .add_phase("After")
        .add_step("c", fail)
    )
    assert engine.run(script).ctx == {"x": "a", "a": 1, "b": 1}
    assert log == [("b", {"x": 0, "old": 0}), ("b", {"x": 0, "b": 1})]


def test_outputs_apply_and_undos_run_by_declared_order_not_by_finishing_order(concurrent, log):
    b_done = settled("b")
    script = (
        Script("s")
        .add_phase("P", parallel=True)
        .add_step("a", lambda s: b_done.wait() or {"x": "a"}, rollback=lambda r: log.append("-a"))
        .add_step("b", lambda s: {"x": "b"}, rollback=lambda r: log.append("-b"))
        .add_phase("After")
        .add_step("c", fail)
    )
    assert concurrent.run(script, reporter=b_done).ctx == {"x": "b"}
    assert log == ["-b", "-a"]


def test_a_failure_waits_for_running_siblings_and_undoes_them(concurrent, log):
    failed = settled("a")
    script = (
        started(log, "before")
        .add_phase("P", parallel=True)
        .add_step("a", fail)
        .add_step("b", lambda s: failed.wait() or {"b": s.signal.cancelled}, rollback=lambda r: log.append("-b"))
        .add_step("c", lambda s: failed.wait() or raising(KeyError("second"))(), retry=Retry(3))
    )
    result = concurrent.run(script, reporter=failed)
    assert isinstance(result.error, Boom) and result.ctx == {"b": False} and log == ["before", "-b", "-before"]
    assert isinstance(report(result, "c").error, KeyError) and report(result, "c").attempts == 1


def test_a_failure_ends_a_siblings_retry_delay(concurrent):
    waiting = Seen(lambda event: isinstance(event, RetryScheduled))
    script = (
        Script("s")
        .add_phase("P", parallel=True)
        .add_step("a", raising(KeyError("a")), retry=Retry(2, delay=3600))
        .add_step("b", lambda s: waiting.wait() or fail(s))
    )
    result = concurrent.run(script, reporter=waiting)
    assert (result.failed_at.step, statuses(result)) == ("b", {"a": "failed", "b": "failed"})


def test_steps_run_side_by_side(concurrent):
    barrier = threading.Barrier(8, timeout=PATIENCE)
    script = Script("s").add_phase("P", parallel=True)
    for index in range(8):
        script = script.add_step(f"s{index}", lambda s: barrier.wait(), provides=f"s{index}")
    assert sorted(concurrent.run(script).ctx.values()) == list(range(8))


def test_no_later_phase_starts_after_a_failure(engine, log):
    script = Script("s").add_phase("P", parallel=True).add_step("a", nothing).add_step("b", fail).add_phase("Later")
    assert statuses(engine.run(undoable(script, log, "c")))["c"] == "pending" and log == []
