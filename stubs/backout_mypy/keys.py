"""Named, typed values: a context, an output, flags or cache slots."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from mypy.typeops import make_simplified_union
from mypy.types import Type, TypedDictType, TypeVarType, UnionType, get_proper_type


@dataclass(frozen=True)
class Keys:
    """`open` means that there may be others, which nothing is known about and nothing is reported of."""

    types: dict[str, Type] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()
    open: bool = False

    @staticmethod
    def of(declared: Type) -> "Keys":
        declared = get_proper_type(declared)
        if isinstance(declared, TypedDictType):
            return Keys(declared.items, frozenset(declared.items.keys() - declared.required_keys))
        if isinstance(declared, UnionType) and declared.items:
            return either(Keys.of(item) for item in declared.items)
        if isinstance(declared, TypeVarType):
            return Keys.of(declared.upper_bound).opened()
        return UNKNOWN

    def __contains__(self, key: str) -> bool:
        return key in self.types

    @property
    def required(self) -> set[str]:
        return self.types.keys() - self.optional

    def lacks(self, key: str) -> bool:
        return key not in self.types and not self.open

    def opened(self) -> "Keys":
        return replace(self, open=True)

    def perhaps(self) -> "Keys":
        return replace(self, optional=frozenset(self.types))

    def surely(self, keys: Iterable[str]) -> "Keys":
        return replace(self, optional=self.optional.difference(keys))

    def only(self, keys: Iterable[str]) -> "Keys":
        types = {key: self.types[key] for key in keys if key in self.types}
        return Keys(types, self.optional.intersection(types), self.open)

    def without(self, keys: Collection[str]) -> "Keys":
        return self.only(key for key in self.types if key not in keys) if keys else self

    def merged(self, later: "Keys") -> "Keys":
        """As `{**self, **later}`: a later key that may be absent leaves room for the earlier value."""
        types = self.types | later.types
        for key in later.optional & self.types.keys():
            types[key] = make_simplified_union([self.types[key], later.types[key]])
        optional = self.optional.difference(later.required) | later.optional.difference(self.types)
        return Keys(types, optional, self.open or later.open)


UNKNOWN = Keys(open=True)


def either(alternatives: Iterable[Keys]) -> Keys:
    """What is known when any one of these may hold."""
    first, *others = alternatives
    for other in others:
        types = first.types | other.types
        for key in first.types.keys() & other.types.keys():
            if first.types[key] is not other.types[key]:
                types[key] = make_simplified_union([first.types[key], other.types[key]])
        first = Keys(types, frozenset(types.keys() - (first.required & other.required)), first.open or other.open)
    return first
