import pytest

from backout_core.errors import ScriptAbortedError
from backout_core.events import RunStarted
from backout_core.unknown import OTHER_KEYS, Unknown
from driven import BOOM, Driven, cache, entry, never, phase, script, step

LEFT = "backout undid nothing. Completed steps left in place: "


def test_a_step_runs_once_its_when_says_so():
    run = Driven(script("a", step("b", when=never)))
    assert run.returns("handler a", {"x": 1}) == ["when b"]
    assert (run["when b"].input, run["when b"].ctx) == ("input", {"x": 1})
    assert run.returns("when b", 1) == ["handler b"]


def test_a_skipped_step_cleans_but_provides_nothing_and_is_not_undone():
    run = Driven(script("a", step("b", when=never, provides="k", clean=["x"]), "c"))
    run.returns("handler a", {"x": 1, "y": 2})
    assert (run.returns("when b", 0), run.events) == (["handler c"], ["Main::b skipped x0 in 0s", "try Main::c #1"])
    assert (run.raises("handler c"), run.finish()) == (["rollback a"], [])
    assert (run.result.ctx, run.result.left) == ({"y": 2}, ())


def test_a_skipped_phase_asks_nothing_of_its_steps_but_applies_their_cleans():
    run = Driven(script("a", phase("P", when=never), step("b", when=never), step("c", clean=["x"]), phase("Q"), "d"))
    assert run.returns("handler a", {"x": 1, "y": 2}) == ["when P"]
    assert run.returns("when P", False) == ["handler d"] and run["handler d"].ctx == {"y": 2}
    assert run.events == ["phase P", "P::b skipped x0 in 0s", "P::c skipped x0 in 0s", "phase Q", "try Q::d #1"]


def test_an_error_in_a_when_escapes_with_a_note_of_what_stands():
    run = Driven(script("a", "b", step("c", when=never), "d")).past("a", "b")
    assert run.raises("when c") == []
    assert run.events == ["Main::c failed x0 in 1s, ValueError: boom", "unwind [] from Main::c: ValueError: boom"]
    assert (run.ending.raises, run.remarks) == (BOOM, [(BOOM, LEFT + '"Main::a", "Main::b"')])
    assert run.statuses == ["success", "success", "failed", "pending"]


def test_the_note_says_so_when_nothing_stands():
    run = Driven(script(step("a", when=never)))
    run.raises("when a")
    assert run.remarks == [(BOOM, LEFT + "none")]


def test_on_request_an_error_in_a_phases_when_is_a_failure_at_its_first_step():
    run = Driven(script("a", phase("P", when=never), "b", "c", on_guard_error="rollback")).past("a")
    assert (run.raises("when P"), run.finish()) == (["rollback a"], [])
    assert (run.verdict, run.ending.raises, run.remarks) == ("failed at P::b: ValueError: boom", None, [])
    assert run.statuses == ["rolled-back", "failed", "pending"]


def test_an_abort_in_a_when_unwinds_instead_of_escaping():
    run = Driven(script("a", step("b", when=never))).past("a")
    assert (run.raises("when b", ScriptAbortedError("no")), run.finish()) == (["rollback a"], [])
    assert (run.verdict, run.ending.raises) == ("aborted at Main::b: ScriptAbortedError: no", None)


def test_an_error_in_a_when_does_not_keep_a_faulted_run_from_unwinding():
    run = Driven(script("a", step("b", when=never))).past("a")
    run.fault()
    assert (run.raises("when b"), run.finish(), run.ending.raises) == (["rollback a"], [], None)


def test_a_dry_run_assumes_that_a_when_which_reads_the_unknown_lets_its_step_run():
    run = Driven(script(step("a", when=never, cache=cache(key=never))), dry_run=True)
    assert run.raw_events[0] == RunStarted(run.plan, "run", True)
    assert (run.returns("when a", Unknown("Main::z")), run.events) == (["key a"], ["warned dry-run-assumed"])
    run.finish()
    assert run.result.dry_run is True
    assert run.warnings == [
        'the when of "Main::a" reads a value that is unknown until Main::z runs, so the dry run assumes that it runs; '
        "give that step a stand-in in outputs [dry-run-assumed]"
    ]


@pytest.mark.parametrize("role", ["key", "stale"])
def test_a_cache_check_that_reads_the_unknown_is_a_miss(role):
    run = Driven(script(step("a", cache=cache(**{role: never}))), entries={"Main::a": entry(1)}, dry_run=True)
    assert run.returns(f"{role} a", Unknown("z")) == ["handler a"]


def test_an_unknown_output_marks_the_context_but_not_the_result():
    run = Driven(script("a", "b"), dry_run=True)
    run.returns("handler a", Unknown("Main::a"))
    assert run["handler b"].ctx == {OTHER_KEYS: Unknown("Main::a")}
    run.returns("handler b", {"x": 1})
    assert run.result.ctx == {"x": 1}
