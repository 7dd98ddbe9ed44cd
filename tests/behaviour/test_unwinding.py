from dataclasses import dataclass

import pytest

from backout import Retry, Script
from engines import Boom, codes, fail, nothing, raising, report, started, statuses, undoable


def test_completed_steps_are_undone_newest_first_and_later_ones_stay_pending(engine, log):
    script = started(log, "a", "b").add_step("plain", nothing).add_step("c", fail, rollback=log.append)
    result = engine.run(undoable(script, log, "d"))
    assert log == ["a", "b", "-b", "-a"]
    assert list(statuses(result).values()) == ["rolled-back", "rolled-back", "success", "failed", "pending"]
    assert (result.status, result.failed_at.phase, result.failed_at.step) == ("failed", "Main", "c")
    assert [(undo.step, undo.ok, undo.error) for undo in result.rollbacks] == [("b", True, None), ("a", True, None)]
    assert [(left.step, left.reason) for left in result.left] == [("plain", "no-rollback")]


@pytest.mark.parametrize(("scope", "undone"), [("all", ["-b", "-a"]), ("phase", ["-b"]), ("none", [])])
def test_the_scope_decides_how_far_a_failure_unwinds(engine, log, scope, undone):
    result = engine.run(undoable(started(log, "a", rollback=scope).add_phase("P"), log, "b").add_step("c", fail))
    assert log == ["a", "b", *undone]
    assert [left.reason for left in result.left] == ["out-of-scope"] * (2 - len(undone))


def test_a_rollback_gets_the_very_output_input_and_error(engine, log):
    output, input, error = object(), object(), Boom()
    script = Script("s").add_step("a", lambda s: output, rollback=log.append).add_step("b", raising(error))
    result = engine.run(script, input)
    assert (log[0].output, log[0].input, log[0].error, result.error) == (output, input, error, error)


def test_a_rollback_sees_exactly_its_keys_as_they_were_when_its_step_completed(engine, log):
    def note(r):
        log.append(dict(r.ctx))

    script = (
        Script("s")
        .add_step("a", lambda s: {"x": 1, "secret": 1}, rollback=note)
        .add_step("skipped", lambda s: {"absent": 1}, when=lambda g: False)
        .add_step("b", lambda s: {"y": 2}, rollback=note, rollback_keys=["x", "y", "absent"])
        .add_step("c", lambda s: {"x": "later", "y": "later", "absent": "later"})
        .add_step("d", fail)
    )
    result = engine.run(script)
    assert log == [{"x": 1, "y": 2}, {}]
    assert result.ctx["x"] == "later"


def test_a_failed_undo_affects_neither_the_error_nor_the_other_undos(engine, log):
    script = started(log, "a").add_step("b", nothing, rollback=raising(KeyError("undo"))).add_step("c", fail)
    result = engine.run(script)
    assert isinstance(result.error, Boom) and log == ["a", "-a"]
    assert report(result, "b").status == "rollback-failed" and isinstance(report(result, "b").error, KeyError)
    assert [(undo.step, undo.ok) for undo in result.rollbacks] == [("b", False), ("a", True)]


def test_a_rollback_has_one_try_unless_it_is_given_more(engine, log):
    def flaky(r):
        log.append(r.step)
        if log.count(r.step) < 3:
            raise Boom

    script = (
        Script("s")
        .add_step("a", nothing, rollback=flaky, retry=Retry(5))
        .add_step("b", nothing, rollback=flaky, rollback_retry=Retry(5, delay=lambda attempt: 0.001))
        .add_step("c", nothing, rollback=flaky, rollback_retry=Retry(5, retry_if=lambda error, attempt: attempt < 2))
        .add_step("d", fail)
    )
    assert [undo.ok for undo in engine.run(script).rollbacks] == [False, True, False]
    assert log == ["c", "c", "b", "b", "b", "a"]


def test_an_error_in_a_when_is_raised_with_nothing_undone(engine, log):
    with pytest.raises(Boom) as caught:
        engine.run(started(log, "a").add_step("b", nothing, when=fail))
    assert log == ["a"] and '"Main::a"' in caught.value.__notes__[0]


def test_an_error_in_a_when_can_unwind_instead(engine, log):
    script = started(log, "a", on_guard_error="rollback").add_phase("P", when=fail).add_step("b", nothing)
    result = engine.run(script.add_step("c", nothing))
    assert (log, result.failed_at.step, report(result, "b").attempts) == (["a", "-a"], "b", 0)
    assert statuses(result) == {"a": "rolled-back", "b": "failed", "c": "pending"}


def test_an_answer_that_has_no_truth_is_the_error_of_its_when(engine, log):
    class Ambiguous:
        __bool__ = raising(Boom())

    script = started(log, "a", on_guard_error="rollback").add_step("b", nothing, when=lambda g: Ambiguous())
    assert isinstance(engine.run(script).error, Boom) and log == ["a", "-a"]


def test_raise_on_error_raises_after_the_unwind_and_names_failed_undos(engine, log):
    script = started(log, "a").add_step("b", nothing, rollback=raising(OSError("stuck"))).add_step("c", fail)
    with pytest.raises(Boom) as caught:
        engine.run(script, raise_on_error=True)
    assert log == ["a", "-a"]
    assert 'backout: the rollback of "Main::b" failed: OSError: stuck' in caught.value.__notes__


def test_a_note_that_an_exception_cannot_take_becomes_a_warning(engine):
    @dataclass(frozen=True)
    class Frozen(Exception):
        pass

    result = engine.run(Script("s").add_step("a", raising(Frozen()), retry=Retry(2, retry_if=raising(Boom("asked")))))
    assert isinstance(result.error, Frozen)
    assert codes(result) == ["exception-note"] and "asked" in result.warnings[0].message


def test_a_frozen_exception_is_raised_as_itself(engine):
    @dataclass(frozen=True)
    class Frozen(Exception):
        pass

    with pytest.raises(Frozen):
        engine.run(Script("s").add_step("a", raising(Frozen())), raise_on_error=True)


def test_system_exit_is_handed_back_after_the_unwind(engine, log):
    with pytest.raises(SystemExit) as caught:
        engine.run(started(log, "a").add_step("b", raising(SystemExit(4)), retry=Retry(3)))
    assert (caught.value.code, log) == (4, ["a", "-a"])


def test_an_exit_from_a_rollback_is_only_that_undos_error(engine, log):
    result = engine.run(started(log, "a").add_step("b", nothing, rollback=raising(SystemExit(0))).add_step("c", fail))
    assert [undo.ok for undo in result.rollbacks] == [False, True]


def test_a_keyboard_interrupt_is_handed_back_only_when_signals_are_not_handled(engine, log):
    script = started(log, "a").add_step("b", raising(KeyboardInterrupt()))
    assert engine.run(script, handle_signals=True).status == "aborted"
    with pytest.raises(KeyboardInterrupt):
        engine.run(script, handle_signals=False)
    assert log == ["a", "-a", "a", "-a"]


def test_a_failed_undo_is_logged_when_a_silent_run_ends_in_an_exit(engine, caplog):
    with pytest.raises(SystemExit):
        engine.run(Script("s").add_step("a", nothing, rollback=fail).add_step("b", raising(SystemExit())))
    assert 'the rollback of "Main::a" failed' in caplog.text
