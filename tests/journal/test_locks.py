import subprocess
from contextlib import suppress
from itertools import product

import pytest

from backout import RunLockedError, RunWaiting, Script, UsageError, recover, resume, run, sweep, undo
from backout.journal.recorder import Recorder
from crashing import Mortal, later
from engines import fail, nothing, started
from journal.test_store import program


def deployed(script, journal, run_id, lock="prod"):
    return run(script, journal=journal, run_id=run_id, lock=lock, silent=True)


def test_a_lock_needs_a_journal(log):
    with pytest.raises(UsageError, match="lock needs a journal"):
        run(started(log, "a"), lock="prod")


@pytest.mark.parametrize(("status", "remedy"), [("crashed", "recover it"), ("waiting", "resume it or undo it")])
def test_a_run_keeps_its_lock_until_it_ends(engine, journal, log, status, remedy):
    script = started(log, "a")
    deployed(script, journal, "v0")
    with Mortal().living() as process, suppress(RunWaiting):
        holder = script.add_step("b", process.die) if status == "crashed" else script.add_approval("b")
        deployed(holder, journal, "v1")
    refused = f'"prod" is held by run "v1", which .* {status}; {remedy}'
    with pytest.raises(RunLockedError, match=refused):
        engine.run(script, journal=journal, lock="prod")
    for options in ({}, {"force": True}, {"force": True, "preview": True}):
        with pytest.raises(RunLockedError, match=refused):
            undo(script, journal, "v0", silent=True, **options)
    assert log == ["a", "a"] and [each.lock for each in journal.runs()] == ["prod"] * 2
    assert deployed(script, journal, "elsewhere", "staging").ok
    (recover if status == "crashed" else undo)(holder, journal, "v1", silent=True)
    assert deployed(script, journal, "v2").ok


def test_an_undo_holds_the_lock_while_it_runs(journal):
    script = Script("s").add_step("a", nothing, rollback=lambda r: deployed(script, journal, "v2"))
    deployed(script, journal, "v1")
    assert isinstance(undo(script, journal, "v1", silent=True).outstanding[0].error, RunLockedError)


@pytest.mark.parametrize("take_up", [undo, resume, lambda *given, **options: recover(*given, mode="retry", **options)])
def test_an_earlier_run_is_left_alone_while_a_later_one_stands_unless_it_is_forced(journal, log, take_up):
    script = started(log, "a")
    deployed(script.add_step("b", fail), journal, "v1")
    deployed(script := script.add_step("b", nothing), journal, "v2")
    for preview in (True, False):
        with pytest.raises(RunLockedError, match=r'run "v2" took the lock "prod" after run "v1".*force'):
            take_up(script, journal, "v1", preview=preview, silent=True)
    assert log == ["a", "-a", "a"] and take_up(script, journal, "v1", force=True, silent=True).run_id == "v1"


def test_later_runs_that_were_undone_or_cleared_by_hand_are_not_in_the_way(journal, log):
    script = started(log, "a")
    deployed(script, journal, "v1"), deployed(script, journal, "v2")
    deployed(script.add_step("build", nothing).add_step("b", fail), journal, "v3")
    deployed(script.add_step("stuck", nothing, rollback=fail).add_step("b", fail), journal, "v4")
    with pytest.raises(RunLockedError, match='run "v4"'):
        undo(script, journal, "v2", silent=True)
    journal.settle("v4", "stuck")
    assert [undo(script, journal, run_id, silent=True).outstanding for run_id in ("v2", "v1")] == [(), ()]


def test_pruning_keeps_the_runs_that_stand_in_the_way_of_one_that_it_keeps(journal, log):
    script = started(log, "a")
    stuck = script.add_step("hold", nothing, teardown=fail)
    deployed(script, journal, "v0"), deployed(stuck, journal, "v1"), deployed(script, journal, "v2")
    deployed(script.add_step("b", fail), journal, "v3"), deployed(script, journal, "other", "staging")
    with later(1):
        assert (journal.prune(0), [each.run_id for each in journal.runs()]) == (3, ["v2", "v1"])
        with pytest.raises(RunLockedError):
            undo(stuck, journal, "v1", silent=True)
        journal.settle("v1", "hold")
        assert journal.prune(0) == 2


def test_a_sweep_does_not_retry_an_undo_under_a_later_runs_work(journal, log):
    script = Script("s").add_step("a", nothing, rollback=lambda r: log.append("-a") or fail(r))
    deployed(script.add_step("b", fail), journal, "v1")
    deployed(script := script.add_step("b", nothing), journal, "v2")
    ((run_id, _, error),) = sweep(script, journal, silent=True)
    assert (run_id, type(error), log) == ("v1", RunLockedError, ["-a"])


@pytest.mark.slow
def test_of_eight_processes_after_one_lock_one_runs(place, journal):
    source = """
        def deploy(s):
            os.write(1, b"deployed\\n")
            sys.stdin.read()
        try:
            run(Script("s").add_step("a", deploy), journal=journal, lock="prod", silent=True)
        except RunLockedError as refusal:
            os.write(1, b"refused\\n")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(program(place, source), **pipes) for _ in range(8)]
    said = sorted(child.stdout.readline() for child in children)
    for child in children:
        child.communicate()
    assert said == ["deployed\n"] + ["refused\n"] * 7 and [each.status for each in journal.runs()] == ["success"]


def test_a_run_says_that_an_earlier_one_with_its_lock_left_an_undo_and_a_sweep_takes_the_later_first(engine, journal):
    stuck = {"v1", "v2"}
    script = Script("s").add_step("a", nothing, rollback=lambda r: r.input in stuck and fail(r)).add_step("b", fail)
    first, second = (engine.run(script, name, journal=journal, run_id=name, lock="prod") for name in ("v1", "v2"))
    assert not first.warnings and [each.code for each in second.warnings] == ["earlier-run-outstanding"]
    assert '"v1"' in second.warnings[0].message
    stuck.clear()
    assert [(each.run_id, each.error) for each in sweep(script, journal, silent=True)] == [("v2", None), ("v1", None)]


def failed_then_shipped(journal, log, *failed):
    script = started(log, "a")
    for run_id in failed:
        deployed(script.add_step("b", fail), journal, run_id)
    deployed(script := script.add_step("b", nothing), journal, "shipped")
    return script


def forced(script, journal, run_id):
    assert resume(script, journal, run_id, force=True, silent=True).ok


def test_runs_are_undone_in_the_reverse_of_the_order_in_which_they_were_started_or_resumed_by_force(journal, log):
    script = failed_then_shipped(journal, log, "v0", "v1", "v2")
    for run_id in ("v1", "v0", "v2"):
        forced(script, journal, run_id)
    deployed(script, journal, "new")
    order = ["new", "v2", "v0", "v1", "shipped"]
    for at, latest in enumerate(order):
        for earlier, preview in product(order[at + 1 :], (True, False)):
            with pytest.raises(RunLockedError, match=f'took the lock "prod" after run "{earlier}"'):
                undo(script, journal, earlier, preview=preview, silent=True)
        assert undo(script, journal, latest, silent=True).steps[0].status == "rolled-back"


@pytest.mark.parametrize(("slow", "quick"), [("shipped", "v1"), ("v1", "new"), ("v1", "v2")])
def test_a_run_that_gets_in_while_another_is_being_replayed_is_not_gone_over(journal, log, monkeypatch, slow, quick):
    script, take_over = failed_then_shipped(journal, log, "v1", "v2"), Recorder.take_over

    def late(*given):
        monkeypatch.setattr(Recorder, "take_over", take_over)
        (deployed if quick == "new" else forced)(script, journal, quick)
        log.clear()
        return take_over(*given)

    monkeypatch.setattr(Recorder, "take_over", late)
    with pytest.raises(RunLockedError, match="took the lock"):
        undo(script, journal, slow, silent=True) if slow == "shipped" else forced(script, journal, slow)
    assert log == []


def test_a_run_that_was_resumed_by_force_is_not_pruned_while_it_bars_an_undo(journal, log):
    script = Script("s").add_step("a", nothing, rollback=lambda r: log.append(r.input) or 1 / (r.input == "v1"))
    for run_id in ("v1", "v2"):
        run(script.add_step("b", fail), run_id, journal=journal, run_id=run_id, lock="prod", silent=True)
    forced(script := script.add_step("b", nothing), journal, "v1")
    assert journal.prune(0) == 0
    ((_, _, refusal),) = sweep(script, journal, silent=True)
    assert isinstance(refusal, RunLockedError) and log == ["v1", "v2"]
    journal.settle("v2", "a")
    assert journal.prune(0) == 2


def test_a_run_that_was_only_retried_by_force_is_no_later_for_it(journal, log):
    deployed(script := started(log, "a"), journal, "v1"), deployed(script, journal, "v2")
    recover(script, journal, "v1", mode="retry", force=True, silent=True)
    assert undo(script, journal, "v2", silent=True).steps[0].status == "rolled-back"


@pytest.mark.parametrize("lock", ["prod", None])
def test_force_does_no_harm_where_there_is_no_later_run(journal, log, lock):
    deployed(started(log, "a").add_step("b", fail), journal, "v1", lock)
    forced(started(log, "a").add_step("b", nothing), journal, "v1")
    assert log == ["a", "-a", "a"]


def test_work_that_lies_both_under_and_over_another_runs_is_undone_only_by_force_and_so_is_that_run(journal, log):
    def built(last):
        return Script("s", rollback="none").add_step("a", nothing, rollback=log.append).add_step("b", last)

    deployed(built(fail), journal, "v1"), deployed(built(nothing), journal, "v2")
    forced(built(nothing), journal, "v1")
    for run_id, preview in product(("v1", "v2"), (True, False)):
        with pytest.raises(RunLockedError, match=f'after run "{run_id}"'):
            undo(built(nothing), journal, run_id, preview=preview, silent=True)
    assert log == []


def test_work_that_a_second_forced_resume_keeps_stays_as_late_as_the_first_made_it(journal, log):
    def built(first, last):
        return Script("s", rollback="none").add_step("a", first, rollback=nothing).add_step("b", last)

    deployed(built(fail, fail), journal, "v1"), deployed(built(nothing, nothing), journal, "v2")
    assert not resume(built(nothing, fail), journal, "v1", force=True, silent=True).ok
    forced(built(nothing, nothing), journal, "v1")
    assert undo(built(nothing, nothing), journal, "v1", silent=True).steps[0].status == "rolled-back"


def keeping_its_work(log, last):
    script = Script("s", rollback="none").add_step("a", nothing, rollback=lambda r: log.append("-a"))
    return script.add_step("b", last)


def test_a_forced_resume_that_waits_is_not_undone_under_another_runs_work_without_force(journal, log):
    failing, mended = (keeping_its_work(log, last).add_approval("go") for last in (fail, nothing))
    deployed(failing, journal, "v1"), deployed(keeping_its_work(log, nothing), journal, "v2")
    with pytest.raises(RunWaiting):
        forced(mended, journal, "v1")
    for preview in (True, False):
        with pytest.raises(RunLockedError, match=r'run "v2" took the lock "prod" after run "v1"'):
            undo(mended, journal, "v1", preview=preview, silent=True)
    assert log == [] and journal.get("v1").status == "waiting"
    assert not undo(mended, journal, "v1", force=True, silent=True).outstanding and log == ["-a"]


def test_a_forced_resume_that_waits_needs_no_more_force_to_go_on(journal, log):
    failing, mended = (keeping_its_work(log, last).add_approval("go") for last in (fail, nothing))
    deployed(failing, journal, "v1"), deployed(keeping_its_work(log, nothing), journal, "v2")
    with pytest.raises(RunWaiting):
        forced(mended, journal, "v1")
    assert resume(mended, journal, "v1", answers={"go": True}, silent=True).ok


def test_a_forced_resume_with_older_work_is_not_left_behind_a_run_that_gets_in_first(journal, log, monkeypatch):
    script, take_over = keeping_its_work(log, nothing), Recorder.take_over
    deployed(keeping_its_work(log, fail), journal, "v1"), deployed(script, journal, "v2")

    def late(*given):
        monkeypatch.setattr(Recorder, "take_over", take_over)
        deployed(script, journal, "v3")
        return take_over(*given)

    monkeypatch.setattr(Recorder, "take_over", late)
    with pytest.raises(RunLockedError, match='run "v3" took the lock'):
        forced(script, journal, "v1")
    forced(script, journal, "v1")
    with pytest.raises(RunLockedError, match='run "v1" took the lock "prod" after run "v3"'):
        undo(script, journal, "v3", silent=True)


def test_pruning_keeps_what_bars_the_undo_of_a_run_that_is_itself_kept_only_as_a_bar(journal, log):
    failing, script = keeping_its_work(log, fail), keeping_its_work(log, nothing)
    deployed(script, journal, "v0"), deployed(failing, journal, "v1")
    deployed(script, journal, "v2"), deployed(failing, journal, "v3")
    forced(script, journal, "v1")
    deployed(script, journal, "v4"), deployed(script.add_step("c", nothing, teardown=fail), journal, "v5")
    forced(script, journal, "v3")
    with later(1):
        assert (journal.prune(0), [each.run_id for each in journal.runs()]) == (1, ["v5", "v4", "v3", "v2", "v1"])
        journal.settle("v5", "c")
        assert journal.prune(0) == 5
