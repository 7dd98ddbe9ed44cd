"""A server prunes in batches, and beside other processes. Neither may leave a run without what bars its undo."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from backout import RunLockedError, undo
from backout._store.postgres import pruning
from backout._store.postgres import store as postgres_store
from backout._store.rows import Rows
from crashing import later
from engines import started
from journal.test_locks import deployed, failed_then_shipped, forced
from postgres.servers import execute, until


def ids(journal):
    return [each.run_id for each in journal.runs()]


@pytest.mark.parametrize("change", ["lease_until = 'infinity'", "outstanding = 1"])
def test_a_run_that_changes_while_it_is_being_pruned_keeps_the_later_one_too(change, server, schema, journal, log):
    script = started(log, "a")
    deployed(script, journal, "v1"), deployed(script, journal, "v2"), deployed(script, journal, "other", "staging")
    with later(1), ThreadPoolExecutor() as pool, psycopg.connect(server.url) as other:
        other.execute(f"UPDATE {schema}.runs SET {change} WHERE run_id = 'v1'")
        pruned = pool.submit(journal.prune, 0)
        until(lambda: execute(server.url, "SELECT 1 FROM pg_locks WHERE NOT granted") or pruned.done())
    assert (pruned.result(), ids(journal)) == (1, ["v2", "v1"])


def test_a_lease_that_lapses_during_the_choice_does_not_part_a_run_from_the_later_one(server, schema, journal, log):
    class SlowRows(Rows):  # The table is read twice, and the lease lapses between.
        def prunable(self, condition):
            return super().prunable(f"CASE WHEN pg_sleep(0.2) IS NOT NULL THEN {condition} END")

    script = started(log, "a")
    deployed(script, journal, "v1"), deployed(script, journal, "v2")
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"UPDATE {schema}.runs SET lease_until = now() + interval '0.5 s' WHERE run_id = 'v1'")
        pruning.erase(SlowRows(f"{schema}.runs", "%s", str, str), f"{schema}.entries", time.time(), 2, connection)
    assert ids(journal) in (["v2", "v1"], [])


def test_runs_that_must_be_kept_cost_no_batch(server, schema, journal, log, monkeypatch):
    for run_id in ("v1", "v2", "v3"):
        deployed(started(log, "a"), journal, run_id)
    execute(server.url, f"UPDATE {schema}.runs SET outstanding = 1 WHERE run_id = 'v1'")
    monkeypatch.setattr(postgres_store, "erase", lambda *_: pytest.fail("a batch was tried"))
    with later(1):
        assert journal.prune(0) == 0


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
