"""How inputs and outputs become bytes."""

import json
import pickle
from typing import Any, ClassVar, Protocol

from attrs import field, frozen


class Codec(Protocol):
    """`decode(encode(value))` must equal the value and have its types. `encode` raises where it would not."""

    def encode(self, value: object, /) -> bytes: ...

    def decode(self, data: bytes, /) -> Any: ...


@frozen
class PickleCodec:
    """Stores almost anything. Decoding can run code, so the bytes must come from someone you trust."""

    name: ClassVar[str] = "pickle"

    def encode(self, value: object) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, data: bytes) -> Any:
        return pickle.loads(data)


@frozen
class JsonCodec:
    """Stores plain data, common standard types and data classes. `types` lists classes defined inside functions."""

    name: ClassVar[str] = "json"
    types: tuple[type, ...] = field(default=(), converter=tuple[type, ...])

    def encode(self, value: object) -> bytes:
        from backout.tagged_json import to_tagged

        return json.dumps(to_tagged(value, self.types), separators=(",", ":")).encode()

    def decode(self, data: bytes) -> Any:
        from backout.tagged_json import from_tagged

        return from_tagged(json.loads(data), self.types)
