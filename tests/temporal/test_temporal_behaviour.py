"""The behavioural suite, on Temporal."""

from importlib import import_module
from pathlib import Path

import pytest

NOT_APPLICABLE = {
    "test_a_try_that_was_announced_but_not_begun_never_starts": "reporters hear of a try after it has been scheduled",
    "test_an_output_that_cannot_be_read_fails_the_run_and_is_undone": "it cannot be sent, so its step is in doubt",
    "test_a_rollback_gets_the_very_output_input_and_error": "values arrive as copies",
    "test_context_variables_reach_every_callable_and_go_no_further": "context variables stay in the caller's process",
    "test_a_note_that_an_exception_cannot_take_becomes_a_warning": "a class defined in a function cannot be rebuilt",
    "test_a_frozen_exception_is_raised_as_itself": "a class defined in a function cannot be rebuilt",
}

for path in sorted((Path(__file__).parents[1] / "behaviour").glob("test_*.py")):
    members = vars(import_module(f"behaviour.{path.stem}"))
    for name, member in members.items():
        if name.startswith("test_"):
            assert name not in globals(), f"two tests are named {name}"
            globals()[name] = member
        elif isinstance(member, type(pytest.fixture(lambda: None))):
            globals()[name] = member


@pytest.fixture(autouse=True)
def _skip_what_does_not_apply(request):
    if reason := NOT_APPLICABLE.get(request.node.originalname):
        pytest.skip(reason)


def test_every_test_that_is_said_not_to_apply_exists():
    assert NOT_APPLICABLE.keys() <= globals().keys()
