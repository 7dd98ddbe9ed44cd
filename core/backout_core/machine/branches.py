"""Applies the moves that the rules return, and takes each branch as far as it goes without waiting."""

from typing import Any, assert_never

from attrs import evolve

from backout_core.basics.chain import oldest_first
from backout_core.context_map import EMPTY, ContextMap, merged
from backout_core.events import Event, UnwindStarted, Warned
from backout_core.machine import frames, gates, settling, transitions, unwinding
from backout_core.machine.facts import NO_PAST, UNWIND, Fact, Facts, Record
from backout_core.machine.run import Failure, ItemsNamed, KeyLearned, TeardownDue, Uncacheable, changed_run
from backout_core.machine.state import (
    Branch,
    CleanAgain,
    Forward,
    Frame,
    Group,
    InBlock,
    InGroup,
    ParkedBranch,
    Progress,
    State,
    Task,
    TearingDown,
    Unwinding,
    new_branch,
    new_in_block,
    new_in_group,
    new_progress,
    new_state,
)
from backout_core.machine.states import Admitted, BackingOff, Caching, Done, Move, Note, Parked, Stopping
from backout_core.notices import Notice
from backout_core.plan.planned import Path, PlannedMount, PlannedStep
from backout_core.protocol.effects import Call, Effect, Stop, Wait
from backout_core.results import RollbackReport
from backout_core.tree.specs import Scope

# Where a branch is, and what it does next.
Place = tuple[Frame, int, Move]
# The move that takes a branch from before its frame's first position to that.
_ONWARD: Move = ((), Done(EMPTY))


class Draft:
    """The next state in the making. This is all that the machine changes in place, and it never outlives a call."""

    __slots__ = ("branches", "effects", "events", "groups", "has_room", "history", "now", "parked", "run")

    def __init__(self, state: State, now: float) -> None:
        self.run = state.run
        self.branches = {**state.branches}
        self.parked = state.parked
        self.groups = state.groups
        self.history = state.history
        self.now = now
        self.has_room = False  # Whether a branch has ended or a group begun, so that another branch may start.
        self.effects: list[Effect] = []
        self.events: list[Event] = []

    def change(self, **changes: Any) -> None:
        self.run = changed_run(self.run, **changes)

    def claim(self, effect: Call | Wait) -> Branch | None:
        """Stop awaiting the effect, and give the branch that did."""
        branch = self.branches.get(path := effect.subject.path)
        if branch is None or not (branch.state.effect is effect or branch.awaits(effect)):
            return None
        return self.branches.pop(path)

    def take(self, *notes: Note) -> None:
        for note in notes:
            run = self.run
            if isinstance(note, Fact):
                self.history = (note, self.history)
                if isinstance(note, Notice) and run.settings.observed:
                    self.events.append(Warned(note))
            elif isinstance(note, Event):
                if run.settings.observed:
                    self.events.append(note)
            elif isinstance(note, Stop):
                self.effects.append(note)
            elif isinstance(note, Failure):
                if run.failure is None:  # The first failure is the run's.
                    self.change(failure=note, halted=True)
            elif isinstance(note, KeyLearned):
                self.change(cache_keys=merged(run.cache_keys, {note.slot: note.key}))
            elif isinstance(note, Uncacheable):
                self.change(uncacheable=run.uncacheable | {note.slot})
            elif isinstance(note, TeardownDue):
                script = note.record.step.origin.path
                self.change(teardowns=merged(run.teardowns, {script: (note.record, run.teardowns.get(script))}))
            elif isinstance(note, ItemsNamed):
                self.change(item_names=merged(run.item_names, dict.fromkeys(note.names)))
            else:
                assert_never(note)

    def begin(self) -> None:
        """Start from the top."""
        root = self.run.plan.root
        self.follow(new_in_block(root, self.run.input, EMPTY, None, 0), -1, _ONWARD)

    def follow(self, frame: Frame, position: int, move: Move) -> None:
        """Make the move, and then those that need no waiting."""
        while True:
            notes, state = move
            for note in notes:
                if type(note) is Record or type(note) is RollbackReport:  # Nearly all are.
                    self.history = (note, self.history)
                else:
                    self.take(note)
            if type(state) is Done:
                place = self._next(frame, position + 1, state.ctx)
            elif type(state) is Admitted:
                assert type(frame) is InBlock or type(frame) is InGroup
                place = self._enter(frame, position, state)
            elif type(state) is Parked:
                assert type(frame) is InBlock or type(frame) is InGroup
                self.parked = {**self.parked, state.asked.tried.step.path: ParkedBranch(frame, position, state)}
                self.has_room = True
                return
            else:
                effect = state.effect
                self.branches[effect.subject.path] = new_branch(frame, position, state)
                if type(state) is not Stopping:  # Its call is running already.
                    self.effects.append(effect)
                return
            if place is None:
                return
            frame, position, move = place

    def finished(self) -> tuple[State, list[Effect], list[Event]]:
        """Drop the waits that lead nowhere, open and close branches, and give the transition."""
        run = self.run
        if self.has_room or (run.halted and (run.stage != "unwinding" or run.abandoned)):
            while (self.run.halted and self._drop_a_wait()) or self._fill_a_place():
                pass
            if self.run.stage == "forward" and not self.branches:
                self.change(stage="waiting", duration=self.now)
        return new_state(self.run, self.branches, self.parked, self.groups, self.history), self.effects, self.events

    def wake(self, clock: float) -> None:
        """An approval that is overdue fails at once, so that no other goes on."""
        for path in [path for path in sorted(self.parked) if transitions.is_overdue(self.parked[path].state, clock)]:
            self._unpark(path, overdue=True)
        if self.parked:
            self.parked = {path: evolve(branch, woken=True) for path, branch in self.parked.items()}
            self.has_room = True

    def work_through(self, tasks: tuple[Task, ...], then: Failure | None = None) -> None:
        """Take up a run that had finished."""
        self.follow(*self._taking_up(tasks, then))

    def _next(self, frame: Frame, position: int, ctx: ContextMap) -> Place | None:
        """What a branch does at this position of its frame, or at its end."""
        run = self.run
        failing = run.halted and (run.failure is not None or run.fault is not None)
        while True:
            if type(frame) is InBlock:
                if failing or position >= len(frame.block.parts):
                    if not frame.block.is_plain or frame.host is None or run.teardowns is not EMPTY:
                        return self._leave(frame, ctx, failing)
                    position, frame = frame.host_position + 1, frame.host
                    continue
            elif type(frame) is not InGroup:
                break
            elif position > frame.index:
                was = self.groups[path := frame.block.head.path]
                ended = ((frame.index, ctx), was.ended) if was.group.gathers else None
                progress = new_progress(was.group, was.started, was.running - 1, ended)
                self.groups, self.has_room = {**self.groups, path: progress}, True
                return None
            part = frame.block.parts[position]
            if type(part) is PlannedStep:
                if part.action == "run" and part.slot is None and run.kept is None:
                    return frame, position, transitions.start_try(part, frame.input, ctx, self.now, NO_PAST, 1, self)
            elif part.is_plain and not run.halted:
                input = part.head.input if type(part.head) is PlannedMount else frame.input
                part = part.sole_phase or part
                if run.settings.observed:
                    self.events += frames.opening_events(part)
                frame, position = new_in_block(part, input, ctx, frame, position), 0
                continue
            return frame, position, gates.arrive(part, frame.input, ctx, self)
        if type(frame) is Unwinding:
            if position < len(frame.tasks) and not run.abandoned:
                return frame, position, self._start(frame.tasks[position])
            if frame.then is not None:
                return self._unwinding(frame.then, "all")
            self._finish(frame.tasks)
            return None
        # After a failure, the teardowns that are left take their places in the unwind.
        if position < len(frame.tasks) and not (failing or run.abandoned):
            return frame, position, self._start(frame.tasks[position])
        if run.abandoned:
            self.take(*unwinding.owed(frame.tasks, Facts(self.history).records()))
        return self._leave(frame.script, frame.ctx, failing)

    def _enter(self, frame: Forward, position: int, admitted: Admitted) -> Place | None:
        part, ctx = admitted.part, admitted.ctx
        if type(part) is PlannedStep:
            past = settling.past_of(part, self.run)
            return frame, position, transitions.start_try(part, admitted.input, ctx, admitted.started, past, 1, self)
        if self.run.settings.observed:
            self.events += frames.opening_events(part)
        inner = frames.entered(part, admitted.input, ctx, frame, position)
        if type(inner) is Group:
            self.groups, self.has_room = {**self.groups, part.head.path: new_progress(inner, 0, 0, None)}, True
            return None
        return self._next(inner, 0, inner.entered)

    def _leave(self, frame: InBlock, ctx: ContextMap, failing: bool) -> Place | None:
        run, head = self.run, frame.block.head
        if run.teardowns is not EMPTY and not failing and isinstance(head, PlannedMount) and head.path in run.teardowns:
            due = sorted(oldest_first(run.teardowns[head.path]), key=lambda record: record.step.path, reverse=True)
            self.change(teardowns=merged(run.teardowns, {}, [head.path]))
            return TearingDown(tuple(due), frame, ctx), -1, _ONWARD
        if frame.host is not None:
            return frame.host, frame.host_position, ((), frames.left(frame.block, frame.entered, ctx, run))
        failure = run.failure or run.fault
        if failure is None:
            self.change(ctx=ctx, stage="finished", duration=self.now)
            return None
        self.change(ctx=ctx)
        if run.undo_requested:
            cleanups = unwinding.retries(Facts(self.history).records().values(), run, with_undos=False)
            return self._taking_up(cleanups, then=failure)
        return self._unwinding(failure, "none" if failure.escaping else run.plan.tree.script.rollback)

    def _taking_up(self, tasks: tuple[Task, ...], then: Failure | None) -> Place:
        self.take(UNWIND)
        self.change(stage="unwinding", failure=then or self.run.failure, halted=True, by_hand=EMPTY)
        return Unwinding(tasks, then), -1, _ONWARD

    def _unwinding(self, failure: Failure, scope: Scope) -> Place:
        tasks, left = unwinding.undos(Facts(self.history).records(), scope, failure.step, self.run)
        self.take(UNWIND)
        self.change(stage="unwinding", failure=failure, halted=True, left=left, by_hand=EMPTY)
        if self.run.settings.observed:
            self.events.append(UnwindStarted(failure.error, failure.step.ref, unwinding.rollbacks_in(tasks, self.run)))
        return Unwinding(tasks), -1, _ONWARD

    def _start(self, task: Task) -> Move:
        if type(task) is Record:
            return transitions.start_undo(task, self.now, 1, self)
        if type(task) is CleanAgain:
            return transitions.start_cleanup_again(task.record, self)
        return (), Caching(Call("evict", task.subject), task.step)

    def _finish(self, tasks: tuple[Task, ...]) -> None:
        if self.run.abandoned:
            self.take(*unwinding.owed(tasks, Facts(self.history).records()))
        if self.run.plan.has_cache:
            self.take(*unwinding.surviving_entries(tasks, Facts(self.history), self.run))
        self.change(stage="finished", duration=self.now)

    def _drop_a_wait(self) -> bool:
        for path, branch in self.branches.items():
            if isinstance(state := branch.state, BackingOff) and transitions.is_barred(state.failed, self.run):
                del self.branches[path]
                self.follow(branch.frame, branch.position, transitions.withheld(state, self))
                return True
        if self.parked:
            self._unpark(min(self.parked))
            return True
        return False

    def _unpark(self, path: Path, overdue: bool = False) -> None:
        parked = dict(self.parked)
        branch, self.parked = parked.pop(path), parked
        self.change(stage="forward")
        self.follow(branch.frame, branch.position, transitions.woken(branch.state, overdue, self))

    def _fill_a_place(self) -> bool:
        """Close a group that is over. Or else finish what has begun: a woken approval, then the earliest new branch.

        Returns whether there may be more to do.
        """
        run, ready = self.run, None
        for path, progress in self.groups.items():
            if run.halted or progress.started == len(progress.group.block.parts):
                if not progress.running:
                    self._close(path)
                    return True
            elif progress.running < progress.group.at_once and (ready is None or _is_earlier(progress, ready)):
                ready = progress
        if len(self.branches) >= run.settings.width:
            return False
        if self.parked and (woken := [path for path, branch in self.parked.items() if branch.woken]):
            self._unpark(min(woken))
            return True
        if ready is None:
            return False
        group, index = ready.group, ready.started
        progress = new_progress(group, index + 1, ready.running + 1, ready.ended)
        self.groups = {**self.groups, group.block.head.path: progress}
        if place := self._next(new_in_group(group.block, group.input, index), index, group.ctx):
            self.follow(*place)
        return len(self.branches) < run.settings.width

    def _close(self, path: Path) -> None:
        self.groups = dict(self.groups)
        progress, run = self.groups.pop(path), self.run
        group = progress.group
        if progress.started < len(group.block.parts) and run.failure is None and run.fault is None:
            self.take(*frames.stopped_before(group.block.parts[progress.started], run))
        self.follow(group.host, group.host_position, ((), frames.joined(progress, self.run)))


def _is_earlier(one: Progress, other: Progress) -> bool:
    """Whether its next branch is declared before the other's."""
    return (*one.group.block.head.path, one.started) < (*other.group.block.head.path, other.started)
