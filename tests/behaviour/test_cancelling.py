import asyncio
import concurrent.futures
import threading

import pytest

from backout import CancelToken, PromptCancelledError, Retry, Script, ScriptAbortedError
from backout_core.events import RetryScheduled, TryStarted
from engines import PATIENCE, AbortError, Boom, fail, nothing, raising, report, started, statuses, undoable


@pytest.fixture
def token():
    return CancelToken()


class On:
    def __init__(self, matches, action):
        self.report = lambda event: matches(event) and action()


def cancelling(token, then=nothing):
    def callable_(context):
        token.cancel("stop")
        assert context.signal.wait(PATIENCE)
        return then(context)

    return callable_


@pytest.mark.parametrize(
    "kind",
    [ScriptAbortedError, PromptCancelledError, AbortError, asyncio.CancelledError, concurrent.futures.CancelledError],
)
def test_an_abort_unwinds_even_from_a_when(engine, log, kind):
    in_handler = engine.run(started(log, "a").add_step("b", raising(kind())))
    in_when = engine.run(started(log, "a").add_step("b", nothing, when=raising(kind())))
    assert (in_handler.status, in_when.status, log) == ("aborted", "aborted", ["a", "-a", "a", "-a"])


def test_a_run_cancelled_beforehand_does_nothing(engine, log, token):
    token.cancel("too late")
    result = engine.run(started(log, "a"), signal=token)
    assert (result.status, str(result.error), log, statuses(result)) == ("aborted", "too late", [], {"a": "pending"})


def test_a_handler_that_returns_after_a_cancellation_is_undone_with_the_rest(engine, log, token):
    script = started(log, "a").add_step("b", cancelling(token), rollback=lambda r: log.append(r.signal.cancelled))
    result = engine.run(undoable(script, log, "c"), signal=token)
    assert log == ["a", False, "-a"]
    assert (result.failed_at.step, report(result, "c").status, result.status) == ("c", "pending", "aborted")


def test_a_cancellation_with_no_step_left_is_too_late(engine, log, token):
    assert engine.run(started(log, "a").add_step("b", cancelling(token)), signal=token).ok


def test_the_cancellation_names_the_error_of_a_try_that_then_fails(engine, token):
    result = engine.run(Script("s").add_step("a", cancelling(token, fail), retry=Retry(3)), signal=token)
    assert isinstance(result.error, ScriptAbortedError) and isinstance(result.error.__cause__, Boom)
    assert (report(result, "a").attempts, report(result, "a").in_doubt) == (1, False)


def test_a_cancellation_ends_a_retry_delay_at_once(engine, log, token):
    reporter = On(lambda event: isinstance(event, RetryScheduled), token.cancel)
    script = started(log, "a").add_step("b", fail, retry=Retry(2, delay=3600))
    result = engine.run(script, signal=token, reporter=reporter)
    assert (result.status, report(result, "b").attempts, log) == ("aborted", 1, ["a", "-a"])
    assert isinstance(result.error.__cause__, Boom)


def test_a_try_that_was_announced_but_not_begun_never_starts(engine, log, token):
    reporter = On(lambda event: isinstance(event, TryStarted) and event.step == "b", token.cancel)
    result = engine.run(started(log, "a", "b"), signal=token, reporter=reporter)
    assert (log, statuses(result)) == (["a", "-a"], {"a": "rolled-back", "b": "pending"})


def test_a_cancellation_between_condition_and_arm_starts_no_arm(engine, log, token):
    script = Script("s").add_branch("b", condition=cancelling(token), on_true=log.append, on_false=log.append)
    assert (engine.run(script, signal=token).status, log) == ("aborted", [])


def test_an_async_handler_is_cancelled_and_in_doubt(engine, log, token):
    async def handler(s):
        token.cancel()
        await asyncio.sleep(PATIENCE)

    result = engine.run(started(log, "a").add_step("b", handler), signal=token)
    assert isinstance(result.error, ScriptAbortedError) and report(result, "b").in_doubt and log == ["a", "-a"]


def test_an_async_handler_that_finishes_despite_the_cancellation_is_undone(engine, log, token):
    async def handler(s):
        token.cancel()
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            return "made"

    script = Script("s").add_step("a", handler, rollback=lambda r: log.append(r.output)).add_step("b", nothing)
    assert not report(engine.run(script, signal=token), "a").in_doubt
    assert log == ["made"]


def test_a_deaf_handler_on_another_thread_is_detached_after_its_grace(engine, log, token):
    release = threading.Event()
    script = started(log, "a").add_step("b", cancelling(token, lambda s: release.wait(PATIENCE)), timeout=3600)
    result = engine.run(script, signal=token, grace=0.05)
    release.set()
    assert (result.status, report(result, "b").in_doubt, log) == ("aborted", True, ["a", "-a"])


def test_a_cancellation_does_not_stop_an_unwind(engine, log, token):
    script = started(log, "a").add_step("b", nothing, rollback=lambda r: token.cancel()).add_step("c", fail)
    result = engine.run(script, signal=token)
    assert (result.status, log, result.owed) == ("failed", ["a", "-a"], ())


@pytest.mark.parametrize(("then", "owed"), [(nothing, ["a"]), (lambda r: r.signal.raise_if_cancelled(), ["b", "a"])])
def test_abandoning_signals_the_running_rollback_and_lists_what_is_owed(engine, log, token, then, owed):
    def rollback(r):
        token.abandon()
        assert r.signal.wait(PATIENCE)
        then(r)

    result = engine.run(started(log, "a").add_step("b", nothing, rollback=rollback).add_step("c", fail), signal=token)
    assert [ref.step for ref in result.owed] == owed and log == ["a"]
    assert {statuses(result)[name] for name in owed} == {"success"}


def test_a_deaf_rollback_is_owed_once_its_grace_is_over(engine, token):
    release = threading.Event()

    def rollback(r):
        token.abandon()
        release.wait(PATIENCE)

    script = Script("s").add_step("a", nothing, rollback=rollback).add_step("b", fail)
    result = engine.run(script, signal=token, grace=0.05)
    release.set()
    assert [ref.step for ref in result.owed] == ["a"] and result.rollbacks == ()


def test_the_signal_of_a_finished_step_never_fires(engine, log, token):
    script = Script("s").add_step("a", lambda s: s.signal.on_cancel(lambda: log.append("fired")) and None)
    engine.run(script.add_step("b", cancelling(token)), signal=token)
    assert log == []
