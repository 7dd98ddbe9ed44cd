"""`add_branch`."""

from dataclasses import replace

from backout_mypy import codes
from backout_mypy.call import Call
from backout_mypy.callables import bind, results
from backout_mypy.keys import UNKNOWN, Keys, either
from backout_mypy.outputs import keys_given, outputs_of
from backout_mypy.presence import keys_checked_by
from backout_mypy.state import Effect, ScriptState
from backout_mypy.view import View
from backout_mypy.wording import listed


def add_branch(call: Call, state: ScriptState) -> ScriptState:
    view = View.of(state, call.title, "condition")
    bind(call, view)
    arms = {}
    for role, outcome in (("on_true", True), ("on_false", False)):
        ctx = view.ctx.surely(keys_checked_by(call.checker, call.argument("condition"), outcome))
        arms[role] = outputs_of(call.checker, results(call, replace(view, role=role, ctx=ctx)))
    # An arm that can only fail has no shape.
    shapes = [keys_given(call, role, outputs) for role, outputs in arms.items() if outputs]
    if len(shapes) == 2 and _differ(*shapes):
        call.fail(
            f"on_true gives {listed(shapes[0].types)} but on_false gives {listed(shapes[1].types)}; "
            "return the same keys from both",
            codes.BRANCH_SHAPE,
            arms["on_false"][0].where,
        )
        shapes = [shapes[0].merged(shapes[1])]
    return state.after_step(Effect(call.name, call.title, either(shapes or [UNKNOWN])))


def _differ(first: Keys, second: Keys) -> bool:
    return any(map(second.lacks, first.required)) or any(map(first.lacks, second.required))
