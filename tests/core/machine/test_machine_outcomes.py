from datetime import timedelta

import pytest
from attrs import evolve
from returns.io import IOFailure, IOSuccess
from returns.maybe import Some
from returns.result import Failure, Success

from backout_core.errors import StepFailure, UsageError
from backout_core.outcomes import Answered, raised, returned
from backout_core.step import Unchanged
from backout_core.unknown import Unknown
from driven import BOOM, Driven, script


def call_of(role):
    return evolve(Driven(script("a"))["handler a"], role=role)


def refusal(role, value):
    error = returned(call_of(role), value, 1.0).result.failure()
    assert type(error) is UsageError
    return str(error)


@pytest.mark.parametrize(
    ("role", "value", "taken"),
    [
        ("handler", None, None),
        ("handler", {"x": 1}, {"x": 1}),
        ("handler", Success(1), 1),
        ("handler", IOSuccess(Success(1)), 1),
        ("handler", Some(1), Some(1)),
        ("handler", Success(Unchanged(Success(1))), Unchanged(1)),
        ("handler", Unchanged(Unchanged(1)), Unchanged(1)),
        ("mapper", [1], [1]),
        ("when", None, False),
        ("when", {"x": 1}, True),
        ("when", Success(0), False),
        ("when", Unknown("z"), Unknown("z")),
        ("delay", timedelta(minutes=1), 60.0),
        ("rollback", None, None),
        ("rollback", {"x": 1}, None),
        ("cleanup", 1, None),
    ],
)
def test_a_returned_value_is_unwrapped_and_reduced_to_what_its_role_needs(role, value, taken):
    call = call_of(role)
    assert returned(call, value, 1.0) == Answered(call, Success(taken), 1.0)


@pytest.mark.parametrize("role", ["handler", "rollback"])
@pytest.mark.parametrize("value", [Failure(BOOM), IOFailure(BOOM), Success(Failure(BOOM)), Unchanged(Failure(BOOM))])
def test_a_returned_failure_counts_as_raising(role, value):
    call = call_of(role)
    assert returned(call, value, 1.0) == raised(call, BOOM, 1.0) == Answered(call, Failure(BOOM), 1.0)


def test_a_failure_that_holds_no_exception_is_wrapped():
    error = returned(call_of("handler"), Failure("no"), 1.0).result.failure()
    assert (type(error), error.value) == (StepFailure, "no")


class Ambiguous:
    def __bool__(self):
        raise BOOM


def test_an_answer_whose_truth_cannot_be_asked_counts_as_raising():
    call = call_of("when")
    assert returned(call, Ambiguous(), 1.0) == Answered(call, Failure(BOOM), 1.0)


@pytest.mark.parametrize("wrapper", [Success, Unchanged, lambda each: [1, each], lambda each: (each,)])
def test_a_wrapped_coroutine_is_never_taken_for_a_finished_result(wrapper):
    async def work(): ...

    coroutine = work()
    coroutine.close()
    assert refusal("handler", wrapper(coroutine)) == (
        'the handler of "Main::a" returned a coroutine inside a list or a wrapper, so its code never ran; '
        "await it in an async function"
    )


@pytest.mark.parametrize("lazy", [(each for each in "x"), map(str, "x"), filter(None, "x")])
def test_a_rollback_that_returns_a_generator_has_undone_nothing(lazy):
    assert refusal("rollback", lazy) == (
        'the rollback of "Main::a" returned a generator, so its code never ran; use a loop or a list'
    )


def test_a_delay_that_is_no_duration_is_refused():
    assert refusal("delay", -1).startswith('step "Main::a": the delay is -1')


def undoing():
    run = Driven(script("a", "b")).past("a", "b")
    run.undo()
    return run


def test_a_rollback_may_return_the_result_of_a_whole_undo():
    inner = undoing()
    inner.finish()
    assert returned(call_of("rollback"), inner.result, 1.0).result == Success(None)


def test_a_rollback_that_returns_a_failed_run_or_a_partial_undo_has_failed():
    failed, broken, abandoned = Driven(script("a")), undoing(), undoing()
    failed.raises("handler a")
    broken.raises("rollback b")
    abandoned.abandon()
    for inner in (failed, broken, abandoned):
        inner.finish()
        error = returned(call_of("rollback"), inner.result, 1.0).result.failure()
        assert (type(error), error.value, error.__cause__) == (StepFailure, inner.result, inner.result.error)
