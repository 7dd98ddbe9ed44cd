"""Scripts that are built statement by statement at the top of a module."""

from mypy.nodes import AssignmentStmt, CallExpr, MypyFile, NameExpr, Var
from mypy.types import Type

from backout_mypy.checker import Checker
from backout_mypy.ledger import has_ledger


def redeclare(checker: Checker, call: CallExpr, script: Type) -> None:
    """After an unconditional `script = script.add_step(...)`, let functions and importers see the new script.

    mypy would show them the type of the first assignment, which has none of the later keys.
    """
    module = checker.scopes[-1]
    if not isinstance(module, MypyFile) or checker.widens_variables:
        return
    for statement in module.defs:
        match statement:
            case AssignmentStmt(lvalues=[NameExpr(node=Var() as variable)]) if statement.rvalue is call:
                is_own = variable.is_inferred and variable.fullname == f"{module.fullname}.{variable.name}"
                if is_own and variable.type is not None and has_ledger(variable.type):
                    variable.type = script
