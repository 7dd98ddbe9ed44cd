"""Matching today's script to the steps that a run recorded, by name."""

from collections.abc import Sequence
from itertools import pairwise

from attrs import evolve

from backout.journal.records import StepRecord
from backout_core.body import Body
from backout_core.chain import Chain
from backout_core.declarations import Declaration, PhaseSpec, StepSpec
from backout_core.definition import Definition
from backout_core.plan import AnyPlan
from backout_core.text import quoted


def difference(plan: AnyPlan, recorded: Sequence[StepRecord], had_rollback: set[str]) -> str | None:
    """How the script departs from the steps that the run reached."""
    steps = {step.address: step for step in plan.steps}
    reached = [step for step in recorded if step.status != "pending" or step.in_flight or step.attempts]
    if missing := [step.address for step in reached if step.address not in steps]:
        return f"it reached {quoted(missing)}, which the script no longer has"
    for earlier, later in pairwise(reached):
        if steps[earlier.address].index > steps[later.address].index:
            return f"it had {quoted([earlier.address])} before {quoted([later.address])}, which the script has after"
    standing = [step.address for step in reached if step.status in ("success", "rollback-failed")]
    if bare := [address for address in standing if address in had_rollback and steps[address].spec.rollback is None]:
        return f"{quoted(bare)} had a rollback then, and has none now"
    return None


def limited_to(definition: Definition, addresses: set[str]) -> Definition:
    """The script without the steps that were added since. They never ran, so an unwind has no use for them."""
    kept: Chain[Declaration] = None
    phase = ""
    for declared in definition.body.declarations():
        if isinstance(declared, PhaseSpec):
            phase = declared.name
        if not isinstance(declared, StepSpec) or f"{phase}::{declared.name}" in addresses:
            kept = (declared, kept)
    return evolve(definition, body=Body(kept))
