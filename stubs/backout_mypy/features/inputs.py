"""`define_input`."""

from dataclasses import replace

from mypy.erasetype import erase_typevars
from mypy.nodes import LambdaExpr
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    ProperType,
    Type,
    TypedDictType,
    TypeType,
    UnionType,
    get_proper_type,
)

from backout_mypy import codes
from backout_mypy.call import Call
from backout_mypy.callables import first_parameters
from backout_mypy.checker import Checker, anything
from backout_mypy.displays import widened
from backout_mypy.ledger import or_raw
from backout_mypy.needs import fits
from backout_mypy.outputs import output_type, returned_by
from backout_mypy.state import ScriptState


def define_input(call: Call, state: ScriptState) -> ScriptState:
    checker, schema = call.checker, call.argument("schema")
    if schema is None:
        return state
    if isinstance(schema, LambdaExpr):
        parts = checker.infer_parts(schema, checker.function([anything()]))
        made = output_type(checker, returned_by(checker, schema.expr(), parts))
        accepts: Type = anything()
    else:
        made, accepts = _conversion(checker, checker.infer(schema), call)
    if not fits(checker, made, state.input):
        shown, wanted = checker.contrast(made, state.input)
        call.fail(f"the schema gives {shown}, but the script's input is {wanted}", codes.INPUT, schema)
        accepts = anything()
    undeclared = isinstance(get_proper_type(state.input), AnyType)
    return replace(state, input=made if undeclared else state.input, accepts=accepts)


def _conversion(checker: Checker, schema: ProperType, call: Call) -> tuple[Type, Type]:
    """What a schema makes, and from what."""
    made: Type
    if isinstance(schema, TypeType):
        made = schema.item
    elif isinstance(schema, FunctionLike) and schema.is_type_obj():
        made = erase_typevars(schema.items[0].ret_type, [variable.id for variable in schema.items[0].variables])
    elif parameters := first_parameters(schema):
        parsed = checker.result_of_call(schema, anything(), call.node) or anything()
        return widened(checker, parsed), UnionType.make_union(parameters)
    else:
        return anything(), anything()
    return made, or_raw(checker, made) if _is_record(made) else anything()


def _is_record(made: Type) -> bool:
    """Whether it is converted from a mapping. A list, a path or an enum has other raw forms."""
    made = get_proper_type(made)
    if isinstance(made, Instance):
        return any(made.type.get(mark) for mark in ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__"))
    return isinstance(made, TypedDictType)
