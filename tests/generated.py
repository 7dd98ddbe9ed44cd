"""Random scripts, and a way to drive the pure machine through them with no I/O."""

from dataclasses import dataclass

from hypothesis import strategies as st

from backout import Cache, MemoryStore, Retry, Script
from engines import nothing

KEYS = ["x", "y", "z"]


@dataclass(frozen=True)
class StepShape:
    undoable: bool
    skipped: bool | None
    writes: tuple[str, ...]
    reads: tuple[str, ...]
    attempts: int = 1
    timeout: bool = False
    cleanup: bool = False
    undo_attempts: int = 1
    cached: bool = False
    branch: bool = False


@dataclass(frozen=True)
class PhaseShape:
    steps: tuple[StepShape, ...]
    parallel: bool
    mounted: bool
    skipped: bool | None


_keys = st.lists(st.sampled_from(KEYS), unique=True).map(tuple)
_skips = st.sampled_from([None, None, None, False, True])
plain_steps = st.builds(StepShape, st.sampled_from([True, True, False]), _skips, _keys, _keys)
rich_steps = st.builds(
    StepShape,
    st.sampled_from([True, True, False]),
    _skips,
    _keys,
    _keys,
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.integers(1, 2),
    st.booleans(),
    st.sampled_from([False, False, False, True]),
)
scopes = st.sampled_from(["all", "all", "phase", "none"])


def shapes(steps):
    phase = st.builds(
        PhaseShape, st.lists(steps, min_size=1, max_size=4).map(tuple), st.booleans(), st.booleans(), _skips
    )
    return st.lists(phase, min_size=1, max_size=3)


def named(shape):
    """Each step's name, with its phase's shape and its own."""
    return {f"s{p}.{s}": (phase, step) for p, phase in enumerate(shape) for s, step in enumerate(phase.steps)}


def output_of(name, step):
    return dict.fromkeys(step.writes, name)


def build(shape, scope="all", handler=nothing, rollback=nothing):
    script = Script("generated", rollback=scope, on_guard_error="rollback")
    for p, phase in enumerate(shape):
        part = Script("part") if phase.mounted else script
        part = part.add_phase(f"P{p}", parallel=phase.parallel, when=_guard(phase.skipped))
        for s, step in enumerate(phase.steps):
            part = _with_step(part, f"s{p}.{s}", step, handler, rollback)
        script = script.use(part, prefix=f"M{p}", input=lambda g: "mapped") if phase.mounted else part
    return script


def _guard(skipped):
    return None if skipped is None else lambda g: not skipped


def _with_step(script, name, step, handler, rollback):
    retry = (
        Retry(step.attempts, delay=lambda attempt: 1, retry_if=lambda error, attempt: True)
        if step.attempts > 1
        else None
    )
    timing = {"retry": retry, "timeout": 10 if step.timeout else None}
    if step.branch:
        return script.add_branch(name, condition=nothing, on_true=handler, on_false=handler, **timing)
    undo = {}
    if step.undoable:
        undo = {"rollback": rollback, "rollback_keys": step.reads, "rollback_retry": Retry(step.undo_attempts, delay=1)}
        undo["rollback_timeout"] = timing["timeout"]
    cache = Cache(MemoryStore(), key=lambda g: 1, evict_on_rollback=True) if step.cached else None
    cleanup = nothing if step.cleanup else None
    return script.add_step(name, handler, when=_guard(step.skipped), cleanup=cleanup, cache=cache, **timing, **undo)
