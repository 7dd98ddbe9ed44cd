"""Stand-ins for what a dry run cannot know."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from attrs import frozen


@frozen
class Unknown:
    """In place of a value that only the real `source` could give."""

    source: str
    remedy: str = "give that step a stand-in in outputs"

    def __repr__(self) -> str:
        return f"<unknown until {self.source} runs>"


class _Key(Enum):
    OTHER_KEYS = "other keys"


# Present in a context once a step of unknown output was merged into it, since any key may then exist.
OTHER_KEYS = _Key.OTHER_KEYS


class PartlyKnown(dict[Any, Any]):
    """What a mount provides, when some of it is unknown."""


def is_unknown(value: object) -> bool:
    return isinstance(value, Unknown | PartlyKnown)


def presentable(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """The values without the markers that only the dry run needs."""
    return {
        key: presentable(value) if isinstance(value, PartlyKnown) else value
        for key, value in values.items()
        if key is not OTHER_KEYS
    }
