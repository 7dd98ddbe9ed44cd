"""Phrases that the messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_LISTED = 12


def titled(kind: str, name: str | None) -> str:
    return kind if name is None else f'{kind} "{name}"'


def listed(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > MOST_LISTED:
        return f"{', '.join(quoted[-MOST_LISTED:])} and {len(quoted) - MOST_LISTED} earlier"
    return ", ".join(quoted) or "none"


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    near = get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f'did you mean "{near[0]}"?' if near else otherwise
