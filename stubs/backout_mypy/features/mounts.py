"""`use` and `requires`."""

from dataclasses import replace

from mypy.nodes import Expression, MemberExpr, NameExpr
from mypy.types import CallableType, Type

from backout_mypy import codes, names
from backout_mypy.call import Call
from backout_mypy.callables import is_callable, results
from backout_mypy.checker import alternatives, anything, as_base
from backout_mypy.displays import widened
from backout_mypy.features.steps import reserved_message
from backout_mypy.keys import UNKNOWN, Keys, either
from backout_mypy.ledger import annotated, closed_phase, state_of
from backout_mypy.needs import fits, unmet_flags, unmet_keys
from backout_mypy.outputs import Returned, outputs_of, returned_by
from backout_mypy.state import ScriptState
from backout_mypy.variables import last_assigned
from backout_mypy.view import View
from backout_mypy.wording import titled


def requires(call: Call, state: ScriptState) -> ScriptState:
    argument = call.argument("needs")
    if argument is None:
        return state
    constructor = call.checker.infer(argument)
    needs = Keys.of(constructor.ret_type) if isinstance(constructor, CallableType) else UNKNOWN
    if isinstance(constructor, CallableType) and needs.open:
        call.fail(f"{call.checker.show(constructor.ret_type)} is no TypedDict; pass one", codes.UNMET_NEEDS, argument)
    start = state.phase.start
    return replace(
        state,
        needs=state.needs.merged(needs),
        inherited=state.inherited.merged(needs),
        phase=replace(state.phase, start=start and needs.merged(start)),
    )


def use(call: Call, state: ScriptState) -> ScriptState:
    checker, argument = call.checker, call.argument("script")
    if argument is None:
        return state
    prefix = checker.string(call.given("prefix"))
    label = prefix or (argument.name if isinstance(argument, NameExpr | MemberExpr) else None)
    call.title = titled("mount", label)
    host = closed_phase(checker, state)
    scripts = alternatives(last_assigned(checker, argument, checker.infer(argument)))
    choices = [_mounted(call, script) for script in scripts]
    inputs = _inputs(call, host)
    for mounted in choices:
        _check_input(call, inputs, mounted)
        _check_needs(call, host, mounted, argument)
    first, *others = [_after_mount(call, host, mounted, prefix) for mounted in choices]
    return replace(
        first,
        written=either(each.written for each in (first, *others)),
        inherited=either(each.inherited for each in (first, *others)),
        slots=either(each.slots for each in (first, *others)),
    )


def _mounted(call: Call, script: Type) -> ScriptState:
    state = state_of(call.checker, script)
    if state is not None:
        return closed_phase(call.checker, state)
    bare = as_base(script, names.SCRIPT)
    return annotated(call.checker, anything() if bare is None else bare.args[0], UNKNOWN, UNKNOWN)


def _inputs(call: Call, host: ScriptState) -> list[tuple[str, Returned]]:
    """What the mount may get as input, and how to speak of it."""
    checker, argument = call.checker, call.argument("input")
    if argument is None:
        return [("this script's input is", Returned(host.input, call.argument("script") or call.node))]
    parts = checker.infer_parts(argument)
    given = alternatives(parts[argument])
    if all(is_callable(item) for item in given):
        mapped = outputs_of(checker, results(call, View.of(host, call.title, "input")), unwrap=False)
        return [("input returns", item) for item in mapped]
    return [("input is", item) for item in returned_by(checker, argument, parts)]


def _check_input(call: Call, inputs: list[tuple[str, Returned]], mounted: ScriptState) -> None:
    checker = call.checker
    for phrase, given in inputs:
        if not fits(checker, given.type, mounted.accepted_input):
            shown, wanted = checker.contrast(widened(checker, given.type), mounted.input_named)
            remedy = "" if call.argument("input") else "; pass input=, a value or a function that makes one"
            call.fail(f"{phrase} {shown}, but the mounted script takes {wanted}{remedy}", codes.INPUT, given.where)
            return


def _check_needs(call: Call, host: ScriptState, mounted: ScriptState, where: Expression) -> None:
    checker, view = call.checker, View.of(host, "", call.title)
    # Only the script being run has flags, so the host has to define those that the mounted one reads.
    flags = mounted.flags.only(sorted(mounted.flags_read))
    for message, code in [*unmet_keys(checker, view, mounted.needs), *unmet_flags(checker, view, flags)]:
        checker.fail(message, code, where)
    for key, cleaner in mounted.cleaned_by.items():
        if key in host.reserved_by:
            call.fail(reserved_message(cleaner, key, host.reserved_by[key]), codes.RESERVED_KEY, where)
    call.flags_read |= flags.types.keys()


def _after_mount(call: Call, host: ScriptState, mounted: ScriptState, prefix: str | None) -> ScriptState:
    provides = call.given("provides")
    if provides is None:
        gives, cleaned_by = mounted.written, mounted.cleaned_by
    else:
        key = call.key("provides", provides)
        gives, cleaned_by = UNKNOWN if key is None else Keys({key: call.checker.type_of(mounted.written)}), {}
    slots = mounted.slots
    if prefix is not None:
        slots = Keys({f"{prefix} / {slot}": value for slot, value in slots.types.items()}, open=slots.open)
    elif call.given("prefix") is not None and slots.types:
        slots = UNKNOWN
    cleans = cleaned_by.keys() - host.reserved_by.keys()
    return replace(
        host,
        inherited=host.inherited.without(cleans),
        written=host.written.without(cleans).merged(gives),
        slots=host.slots.merged(slots),
        reserved_by=mounted.reserved_by | host.reserved_by,
        cleaned_by=host.cleaned_by | cleaned_by,
    )
