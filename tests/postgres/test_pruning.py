"""A server prunes in batches, and beside other processes. Neither may leave a run without what bars its undo."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from backout import RunLockedError, undo
from backout._store.postgres import pruning
from backout._store.postgres import store as postgres_store
from crashing import later
from engines import started
from journal.test_locks import deployed, failed_then_shipped, forced
from postgres.servers import execute


def ids(journal):
    return [each.run_id for each in journal.runs()]


def test_a_run_that_is_claimed_while_it_is_being_pruned_keeps_the_later_one_too(server, schema, journal, log):
    script = started(log, "a")
    deployed(script, journal, "v1"), deployed(script, journal, "v2"), deployed(script, journal, "other", "staging")
    with later(1), ThreadPoolExecutor() as pool, psycopg.connect(server.url) as claiming:
        claiming.execute(f"UPDATE {schema}.runs SET lease_until = 'infinity' WHERE run_id = 'v1'")
        pruned = pool.submit(journal.prune, 0)
        while not execute(server.url, "SELECT 1 FROM pg_locks WHERE NOT granted") and not pruned.done():
            time.sleep(0.01)
    assert (pruned.result(), ids(journal)) == (1, ["v2", "v1"])


def test_a_prune_that_is_interrupted_between_batches_has_kept_what_bars_an_undo(journal, log, monkeypatch):
    deployed(started(log, "a"), journal, "other", "staging")
    script = failed_then_shipped(journal, log, "v1")
    forced(script, journal, "v1")

    def erase_once(*given):
        pruning.erase(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(pruning, "_AT_ONCE", 2)
    with monkeypatch.context() as patch, later(1), pytest.raises(KeyboardInterrupt):
        patch.setattr(postgres_store, "erase", erase_once)
        journal.prune(0)
    assert ids(journal) == ["shipped", "v1"]
    with pytest.raises(RunLockedError, match='run "v1" took the lock'):
        undo(script, journal, "shipped", silent=True)
    monkeypatch.setattr(pruning, "_AT_ONCE", 1)
    with later(1):
        assert (journal.prune(0), ids(journal)) == (2, [])
