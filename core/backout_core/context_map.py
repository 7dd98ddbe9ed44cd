"""The context: a persistent, ordered, read-only mapping that a step extends in constant time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rpds import HashTrieMap

from backout_core.chain import Chain, oldest_first

_BATCH = 24
_GONE = object()


class ContextMap(Mapping[Any, Any]):
    """New writes gather in a small dict that is copied on write, and move to the trie a batch at a time.

    A trie insert costs several times a small copy. The batches also remember the order, which the trie does not.
    The functions below make new maps; they are not methods, so that users see a plain mapping.
    """

    __slots__ = ("_batches", "_recent", "_trie")

    def __init__(self, recent: dict[Any, Any], trie: "HashTrieMap[Any, Any]", batches: "Chain[dict[Any, Any]]") -> None:
        self._recent = recent
        self._trie = trie
        self._batches = batches

    def __getitem__(self, key: Any) -> Any:
        value = self._recent[key] if key in self._recent else self._trie.get(key, _GONE)
        if value is _GONE:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> dict[Any, Any]:
        return written_since(self, EMPTY)

    def __or__(self, other: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**self.copy(), **other}

    def __ror__(self, other: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**other, **self.copy()}

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[object, ...]:
        return context_of, (self.copy(),)


EMPTY = ContextMap({}, HashTrieMap(), None)


def context_of(values: Mapping[Any, Any]) -> ContextMap:
    return merged(EMPTY, values)


def merged(context: ContextMap, writes: Mapping[Any, Any]) -> ContextMap:
    recent = {**context._recent, **writes}
    if len(recent) < _BATCH:
        return ContextMap(recent, context._trie, context._batches)
    return ContextMap({}, context._trie.update(recent), (recent, context._batches))


def without(context: ContextMap, keys: Iterable[Any]) -> ContextMap:
    return merged(context, dict.fromkeys(keys, _GONE))


def marked(context: ContextMap) -> ContextMap:
    """The same content, as a point that `written_since` can count from."""
    if not context._recent:
        return context
    return ContextMap({}, context._trie.update(context._recent), (context._recent, context._batches))


def written_since(context: ContextMap, mark: ContextMap) -> dict[Any, Any]:
    """What was written after `mark` and is still there."""
    written: dict[Any, Any] = {}
    for batch in oldest_first(context._batches, mark._batches):
        written.update(batch)
    written.update(context._recent)
    for key in [key for key, value in written.items() if value is _GONE]:
        del written[key]
    return written
