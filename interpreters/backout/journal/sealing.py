"""A user's own codec may encrypt. Under one, the parts of an entry that are made from values go through it too.

In a script that fans out, that is all of every entry, since an item's label is in its steps' addresses. Other runs can
be shown without the codec.
"""

from base64 import b64decode, b64encode
from functools import cached_property
from typing import Any

from attrs import frozen

from backout._store.runs import Entry, StoredRun
from backout._values.codecs import Codec, JsonCodec, PickleCodec
from backout.journal.entries import Body
from backout.journal.reading import Reading
from backout_core.basics.text import describe
from backout_core.errors import JournalError

_MADE_FROM_VALUES = ("error", "log", "refused")


@frozen
class Codecs:
    """Reads and writes the values of one run. `journal` names where they are."""

    codec: Codec
    journal: str

    @staticmethod
    def of_run(stored_with: str, codec: Codec, journal: str) -> "Codecs":
        if stored_with == name_of(codec):
            return Codecs(codec, journal)
        if stored_with == JsonCodec.name:  # Safe to read whatever was asked for, as pickle is not.
            return Codecs(JsonCodec(), journal)
        raise JournalError(
            f"the run was stored with the {stored_with} codec, not {name_of(codec)}; open the journal with that"
        )

    @property
    def may_encrypt(self) -> bool:
        return type(self.codec) not in (PickleCodec, JsonCodec)

    def decoded(self, data: bytes | None, what: str) -> Any:
        try:
            return None if data is None else self.codec.decode(data)
        except Exception as error:
            raise JournalError(
                f"{what} in {self.journal} cannot be restored ({describe(error)}); use the code that started the run"
            ) from error

    def seal(self, value: object) -> str:
        return b64encode(self.codec.encode(value)).decode()

    def open(self, text: str) -> Any:
        return self.decoded(b64decode(text), "an entry")

    def entry(self, body: Body, value: bytes | None, wholly: bool) -> Entry:
        if not self.may_encrypt or not (
            private := {key: body[key] for key in body if wholly or key in _MADE_FROM_VALUES}
        ):
            return Entry(body, value)
        try:
            sealed = self.seal(private)
        except Exception as error:
            raise JournalError(f"the journal's codec raised {type(error).__name__}; see to its encode") from error
        return Entry({key: body[key] for key in body if key not in private} | {"sealed": sealed}, value)


class RecordedRun:
    """A stored run. Its codec is asked for only when something must be decoded."""

    def __init__(self, stored: StoredRun, codec: Codec, journal: str) -> None:
        self.summary, self._stored, self._codec, self._journal = stored.summary, stored.entries, codec, journal
        self.is_wholly_sealed = any("kind" not in entry.body for entry in stored.entries)

    @cached_property
    def codecs(self) -> Codecs:
        return Codecs.of_run(self.summary.codec, self._codec, self._journal)

    @cached_property
    def entries(self) -> list[Entry]:
        return [
            Entry(entry.body | self.codecs.open(entry.body["sealed"]), entry.value) if "sealed" in entry.body else entry
            for entry in self._stored
        ]

    def read(self) -> Reading:
        entries = self.entries if self.is_wholly_sealed else self._stored
        return Reading(entries, crashed=self.summary.status in ("crashed", "untracked"))


def name_of(codec: Codec) -> str:
    return str(getattr(codec, "name", type(codec).__name__))
