"""The context: a persistent, ordered, read-only mapping that a step extends without copying it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from backout_core.basics.chain import Chain, oldest_first

_BATCH = 16
_GONE = object()
_Writes = dict[Any, Any]


class ContextMap(Mapping[Any, Any]):
    """Dicts that are never changed. Writes gather in a small one, which then joins layers that double in size.

    So a key is copied, and a lookup probes, a logarithmic number of times. A hash trie costs several times as much
    for each write, forgets the order, and hides its values from the garbage collector. The functions below make
    new maps; they are not methods, so that users see a plain mapping.
    """

    __slots__ = ("_batches", "_layers", "_recent")

    def __init__(self, recent: _Writes, layers: tuple[_Writes, ...], batches: "Chain[_Writes]") -> None:
        self._recent = recent
        self._layers = layers  # Newest first.
        self._batches = batches

    def __getitem__(self, key: Any) -> Any:
        for layer in (self._recent, *self._layers):
            if key in layer:
                if layer[key] is _GONE:
                    break
                return layer[key]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        for layer in (self._recent, *self._layers):
            if key in layer:
                return layer[key] is not _GONE
        return False

    def __iter__(self) -> Iterator[Any]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> _Writes:
        return _flattened([*reversed(self._layers), self._recent])

    def __or__(self, other: Mapping[Any, Any]) -> _Writes:
        return {**self.copy(), **other}

    def __ror__(self, other: Mapping[Any, Any]) -> _Writes:
        return {**other, **self.copy()}

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[object, ...]:
        return context_of, (self.copy(),)


EMPTY = ContextMap({}, (), None)


def context_of(values: Mapping[Any, Any]) -> ContextMap:
    return merged(EMPTY, values)


def merged(context: ContextMap, writes: Mapping[Any, Any], removing: Collection[Any] = ()) -> ContextMap:
    """The keys are removed first, so one that is also written stays."""
    recent = context._recent | dict.fromkeys(removing, _GONE) if removing else context._recent.copy()
    recent.update(writes)
    changed = ContextMap(recent, context._layers, context._batches)
    return changed if len(recent) < _BATCH else marked(changed)


def marked(context: ContextMap) -> ContextMap:
    """The same content, as a point that `written_since` can count from."""
    if not context._recent:
        return context
    layers = [context._recent, *context._layers]
    while len(layers) > 1 and len(layers[1]) < 2 * len(layers[0]):
        layers[:2] = [layers[1] | layers[0]]
    return ContextMap({}, tuple(layers), (context._recent, context._batches))


def written_since(context: ContextMap, mark: ContextMap) -> _Writes:
    """What was written after `mark` and is still there."""
    return _flattened([changes_since(context, mark)])


def changes_since(context: ContextMap, mark: ContextMap) -> _Writes:
    """The writes and removals after `mark`, which `merged` can make to another context."""
    changes: _Writes = {}
    for batch in oldest_first(context._batches, mark._batches):
        changes |= batch
    return changes | context._recent


def _flattened(layers: list[_Writes]) -> _Writes:
    flat: _Writes = {}
    for layer in layers:
        flat |= layer
    for key in [key for key, value in flat.items() if value is _GONE]:
        del flat[key]
    return flat
