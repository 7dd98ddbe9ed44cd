"""A record of runs on disk, from which they can be recovered after a crash, or undone later."""

from backout.journal.book import Journal
from backout.journal.records import RunRecord, RunSummary, StepRecord
from backout.values.codecs import Codec

__all__ = ["Codec", "Journal", "RunRecord", "RunSummary", "StepRecord"]
