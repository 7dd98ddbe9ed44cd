"""Warnings, as values."""

from attrs import frozen


@frozen
class Notice:
    """A warning from a plan or a run. `code` is stable; the wording may change."""

    code: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy} [{self.code}]"
