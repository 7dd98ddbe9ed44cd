"""`Script(...)`, and the frame that every builder method's hook runs in."""

from collections.abc import Callable
from dataclasses import replace

from mypy.nodes import CallExpr, IndexExpr, MemberExpr, TupleExpr
from mypy.plugin import FunctionContext, MethodContext, MethodSigContext
from mypy.types import AnyType, CallableType, FunctionLike, Instance, Type, TypeVarType, get_proper_type

from backout_mypy import names
from backout_mypy.call import Call
from backout_mypy.checker import Checker, as_base
from backout_mypy.ledger import forgotten, script_type, state_of
from backout_mypy.state import ScriptState
from backout_mypy.variables import last_assigned, redeclare

Builder = Callable[[Call, ScriptState], ScriptState]


def start(hook: FunctionContext) -> Type:
    script = get_proper_type(hook.default_return_type)
    base = as_base(script, names.SCRIPT)
    if base is None or not isinstance(script, Instance):
        return script
    if names_second_argument(hook.context) and isinstance(get_proper_type(base.args[1]), AnyType):
        return script
    return script_type(Checker(hook.api), script, ScriptState(base.args[0]))


def build(kind: str, builder: Builder, hook: MethodSigContext) -> FunctionLike:
    checker, signature, script = Checker(hook.api), hook.default_signature, hook.type
    if not (isinstance(script, Instance) and isinstance(hook.context, CallExpr)):
        return signature  # Called on the class.
    if isinstance(hook.context.callee, MemberExpr):
        script = get_proper_type(last_assigned(checker, hook.context.callee.expr, script))
    state = state_of(checker, script)
    if state is None or checker.deferred or not isinstance(script, Instance):
        return signature.copy_modified(ret_type=script)
    call = Call(checker, hook.context, signature.arg_names, kind)
    state = forgotten(checker, state) if call.refuse_unpacked() else builder(call, state)
    state = replace(state, flags_read=state.flags_read | call.flags_read)
    built = script_type(checker, script, state)
    redeclare(checker, call.node, built)
    return with_parameters(signature, call).copy_modified(ret_type=built)


def keep_self(hook: MethodContext) -> Type:
    """On `Self`, or another type variable, a builder method gives the same class back."""
    return hook.type if isinstance(hook.type, TypeVarType) else hook.default_return_type


def own_method(hook: MethodContext) -> Type:
    """A subclass's method that returns `Self` may have added anything."""
    checker, result = Checker(hook.api), get_proper_type(hook.default_return_type)
    state = state_of(checker, result) if result == hook.type else None
    if state is None or not isinstance(result, Instance):
        return hook.default_return_type
    return script_type(checker, result, forgotten(checker, state))


def with_parameters(signature: CallableType, call: Call) -> CallableType:
    declared = zip(signature.arg_names, signature.arg_types, strict=True)
    return signature.copy_modified(arg_types=[call.parameters.get(name or "", default) for name, default in declared])


def names_second_argument(call: object) -> bool:
    """Whether a call is written `Class[First, Second](...)`. In the type, a default looks like an explicit `Any`."""
    return (
        isinstance(call, CallExpr) and isinstance(call.callee, IndexExpr) and isinstance(call.callee.index, TupleExpr)
    )
