"""Looks from an expression to what surrounds it, which mypy's tree has no links for."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from mypy import nodes
from mypy.nodes import Block, CallExpr, Expression, FuncItem, IndexExpr, MemberExpr, MypyFile, NameExpr, Statement
from mypy.server.subexpr import get_subexpressions

from backout_mypy.checker import Checker


def parent_of(checker: Checker, child: Expression) -> Expression | None:
    """The subscript, attribute access or call that an expression is directly part of."""
    for scope in reversed(checker.scopes):
        parents = _parents(scope)
        if child not in parents and isinstance(scope, MypyFile):
            parents.update(_index(scope))  # The daemon keeps a module's node and replaces its contents.
        if child in parents:
            return parents[child]
    return None


def subscripts_through_alias(checker: Checker, value: Expression) -> list[IndexExpr]:
    """After `ctx = value`, each `ctx[...]`."""
    scope = checker.scopes[-1]
    for statement in _statements(scope.defs if isinstance(scope, MypyFile) else scope.body.body):
        match statement:
            case nodes.AssignmentStmt(lvalues=[NameExpr(node=alias)]) if statement.rvalue is value:
                subscripts = [part for part in get_subexpressions(scope) if isinstance(part, IndexExpr)]
                return [each for each in subscripts if isinstance(each.base, NameExpr) and each.base.node is alias]
    return []


def _statements(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for block in blocks(statement):
            yield from _statements(block.body)


def blocks(statement: Statement) -> list[Block]:
    """The blocks directly inside a statement, other than the body of a function."""
    inside: Sequence[Block | None] = ()
    match statement:
        case nodes.IfStmt():
            inside = [*statement.body, statement.else_body]
        case nodes.WhileStmt() | nodes.ForStmt():
            inside = [statement.body, statement.else_body]
        case nodes.TryStmt():
            inside = [statement.body, *statement.handlers, statement.else_body, statement.finally_body]
        case nodes.WithStmt():
            inside = [statement.body]
        case nodes.MatchStmt():
            inside = statement.bodies
        case nodes.ClassDef():
            inside = [statement.defs]
    return [block for block in inside if block is not None]


@lru_cache(maxsize=16)
def _parents(scope: MypyFile | FuncItem) -> dict[Expression, Expression | None]:
    return _index(scope)


def _index(scope: MypyFile | FuncItem) -> dict[Expression, Expression | None]:
    expressions = get_subexpressions(scope)
    parents: dict[Expression, Expression | None] = dict.fromkeys(expressions)
    if isinstance(scope, nodes.LambdaExpr):
        del parents[scope]  # Its parent is in the scope around it.
    for expression in expressions:
        if isinstance(expression, IndexExpr):
            parents[expression.base] = expression
        elif isinstance(expression, MemberExpr):
            parents[expression.expr] = expression
        elif isinstance(expression, CallExpr):
            parents.update(dict.fromkeys([expression.callee, *expression.args], expression))
    return parents
