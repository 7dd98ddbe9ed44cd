"""A persistent list as nested pairs, newest first.

Adding is one tuple. Unlike an rpds list, the garbage collector can see into it, which matters for lists of
closures and exceptions: both tend to refer back to whatever holds them.
"""

from collections.abc import Iterator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Chain: TypeAlias = "tuple[T, Chain[T]] | None"


def newest_first(chain: "Chain[T]", until: "Chain[T]" = None) -> Iterator[T]:
    """The items, down to where the chain was `until`."""
    while chain is not until and chain is not None:
        item, chain = chain
        yield item


def oldest_first(chain: "Chain[T]", since: "Chain[T]" = None) -> list[T]:
    items = list(newest_first(chain, since))
    items.reverse()
    return items
