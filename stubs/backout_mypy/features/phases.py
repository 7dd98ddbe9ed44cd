"""`add_phase`."""

from dataclasses import replace

from backout_mypy.call import Call
from backout_mypy.callables import bind
from backout_mypy.features.caches import bind_cache
from backout_mypy.ledger import closed_phase
from backout_mypy.presence import keys_checked_by
from backout_mypy.state import Phase, ScriptState
from backout_mypy.view import View


def add_phase(call: Call, state: ScriptState) -> ScriptState:
    state = closed_phase(call.checker, state)
    view = View.of(state, call.title, "when")
    bind(call, view)
    checked = keys_checked_by(call.checker, call.given("when"))
    bind_cache(call, replace(view, role="cache", ctx=view.ctx.surely(checked)))
    phase = Phase(
        call.name,
        cached=call.given("cache") is not None,
        checked=checked,
        if_skipped=None if call.given("when") is None else state.written,
        start=None if call.truth("parallel") is False else state.visible,
    )
    return replace(state, phase=phase)
