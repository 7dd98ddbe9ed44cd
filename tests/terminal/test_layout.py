from hypothesis import given
from hypothesis import strategies as st

from backout import Script, plan, run
from backout.reporters.live.board import Board
from backout.reporters.live.drawing import ASCII, Pen
from backout.reporters.live.layout import frame, record
from backout_core import events
from backout_core.results import StepRef, StepReport
from engines import Boom, Events, fail, nothing


def script_of(sizes, handler=nothing, **options):
    script = Script("s")
    for phase, size in enumerate(sizes):
        script = script.add_phase(f"p{phase}", **options)
        for step in range(size):
            script = script.add_step(f"<{phase}.{step}>", handler, rollback=handler)
    return script


def drawn(board, height=None):
    pen = Pen(board, ASCII, 0)
    return [line.plain for line in (record(pen) if height is None else frame(pen, height))]


def busy(s):
    s.log("one\ntwo\nthree")
    s.progress(10)
    if hasattr(s, "tasks"):
        s.tasks(map(str, range(3)))


@given(st.lists(st.integers(0, 4), max_size=4), st.integers(1, 24), st.sampled_from(["above", "step", "tail"]))
def test_every_frame_fits_its_window_and_shows_the_running_step(sizes, height, logs):
    told = Events()
    run(script_of(sizes, busy).add_phase("end").add_step("<end>", fail), reporter=told)
    board = Board(told[0], 0, logs, 5)
    for event in told[1:]:
        board.apply(event, 0)
        if isinstance(event, events.TryStarted | events.Progressed):
            lines = drawn(board, height)
            assert len(lines) <= height
            assert any(line.startswith(f"  | {event.step}") for line in lines)


def test_scattered_running_steps_are_shown_as_far_as_they_fit():
    board = Board(events.RunStarted(plan(script_of([300], parallel=True)), "r", False), 0, "above", 5)
    for step in range(0, 300, 10):
        board.apply(events.TryStarted("p0", f"<0.{step}>", 1, False), 0)
    lines = drawn(board, 18)
    assert sum(line.startswith("  | <") for line in lines) == 8
    assert lines[-1] == "  ... 229 more steps"


def test_a_run_taken_up_from_a_journal_shows_what_had_settled():
    earlier = (StepReport("p0", "<0.0>", "success", 1), StepReport("p0", "<0.1>", "rolled-back", 1))
    board = Board(events.RunStarted(plan(script_of([3])), "r", False, earlier), 0, "above", 5)
    board.apply(events.UnwindStarted(Boom("boom"), StepRef("p0", "<0.2>"), (StepRef("p0", "<0.0>"),)), 0)
    assert drawn(board, 20)[-3:] == ["  + <0.0>  to undo  0.0s", "  < <0.1>  undone  0.0s", "  . <0.2>"]


def test_a_very_long_script_leaves_behind_its_phases_and_the_steps_with_a_note():
    told = Events()
    run(script_of([200, 200], lambda s: s.step == "<1.7>" and s.note("kept")), reporter=told)
    board = Board(told[0], 0, "above", 5)
    for event in told[1:]:
        board.apply(event, 0)
    assert drawn(board)[1:] == ["+ p0  200 done", "+ p1  200 done", "  + <1.7>  0.0s  kept"]
