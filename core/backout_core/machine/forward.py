"""Following the plan's program, as far as it goes without waiting."""

from backout_core.context_map import written_since
from backout_core.lane import BLANK, Lane
from backout_core.machine import gates, mounts, unwinding
from backout_core.machine.settling import join, store
from backout_core.machine.turn import Turn
from backout_core.planned import Instruction, Leave, PlannedMount, PlannedPhase, PlannedStep


def proceed(turn: Turn) -> None:
    program = turn.run.plan.program
    while not turn.run.halted and turn.cursor < len(program):
        instruction = program[turn.cursor]
        if turn.awaited and not _may_run_alongside(turn, instruction):
            return
        _follow(turn, instruction)
    if turn.awaited:
        return
    # A cancellation fails the run at its next step. What is left of the program before that is bookkeeping.
    while turn.run.failure is None and turn.run.doom is None and turn.cursor < len(program):
        instruction = program[turn.cursor]
        if isinstance(instruction, Leave) or (not isinstance(instruction, PlannedStep) and _is_empty(instruction)):
            _follow(turn, instruction)
            if turn.awaited:
                return
        else:
            turn.fail(turn.cancellation(), turn.run.plan.steps[instruction.index])
    _conclude(turn)


def _follow(turn: Turn, instruction: Instruction) -> None:
    if isinstance(instruction, Leave):
        turn.cursor += 1
        mounts.leave(turn) if isinstance(instruction.subject, PlannedMount) else _leave_phase(turn, through=True)
        return
    lane = Lane(instruction, turn.run.input, turn.ctx, 1, turn.now, None, BLANK)
    if isinstance(instruction, PlannedStep):
        turn.cursor += 1
        gates.enter(turn, lane)
    elif isinstance(instruction, PlannedPhase):
        gates.enter(turn, lane)
    else:
        mounts.enter(turn, lane)


def _may_run_alongside(turn: Turn, instruction: Instruction) -> bool:
    return (
        isinstance(instruction, PlannedStep)
        and instruction.within.spec.parallel
        and len(turn.awaited) < turn.run.settings.width
    )


def _is_empty(subject: PlannedPhase | PlannedMount) -> bool:
    return subject.index == subject.stop


def _leave_phase(turn: Turn, through: bool) -> None:
    phase = turn.run.phase
    if phase is None:
        return
    join(turn, phase)
    turn.change(phase=None)
    if through and phase.lane.subject.slot is not None:
        store(turn, phase.lane, written_since(turn.ctx, phase.lane.ctx))


def _conclude(turn: Turn) -> None:
    if turn.run.doom is not None:
        turn.fail(turn.run.doom.error, turn.run.doom.step)
    failure = turn.run.failure
    if failure is None:
        unwinding.finish(turn)
        return
    _leave_phase(turn, through=False)
    while turn.run.mounts:
        mounts.leave(turn)
    unwinding.begin(turn, failure, "none" if failure.escaping else turn.run.plan.definition.rollback)
