import asyncio
from itertools import count

import pytest

from backout import Cache, CancelToken, MemoryStore, Retry, Script, Unchanged, UsageError
from backout.testing import RehearsalError, cleanup_context, rehearse, rehearse_async, rollback_context, step_context
from engines import Boom, Events, fail, nothing


@pytest.fixture
def world():
    return {"things": [], "count": 0}


def making(script, world, name, leaky=False, **options):
    serial = count()

    def make(s):
        world["things"].append(f"{name}-{next(serial)}")
        world["count"] += 1
        return world["things"][-1]

    def remove(r):
        world["things"].remove(r.output)
        world["count"] -= not leaky

    return script.add_step(name, make, **{"rollback": remove, **options})


def findings(script, world, **options):
    with pytest.raises(RehearsalError) as caught:
        rehearse(script, observe=lambda: world, **options)
    return [(finding.step.partition("::")[2], finding.problem) for finding in caught.value.findings]


def test_a_sound_script_is_run_once_for_each_step_and_once_whole(world, log):
    script = making(Script("s", rollback="none"), world, "a", cache=Cache(MemoryStore()), retry=Retry(2, delay=3600))
    script = making(script.add_phase("P", parallel=True), world, "b").add_step("never", fail, when=lambda g: False)
    rehearsal = rehearse(script, observe=lambda: world, setup=lambda: log.append("setup"))
    assert (rehearsal.runs, rehearsal.never_ran, len(log), world) == (4, ("P::never",), 4, {"things": [], "count": 0})


def test_each_leftover_is_blamed_on_its_own_step(world):
    script = making(making(making(Script("s"), world, "a", leaky=True), world, "sound"), world, "b", rollback=None)
    script = making(making(script, world, "c", rollback=nothing), world, "also sound")
    assert findings(script, world) == [
        ("a", "its rollback left something behind"),
        ("b", "it has no rollback, and left something behind"),
        ("c", "its rollback left something behind"),
    ]


def test_the_failure_reads_as_a_report(world):
    with pytest.raises(AssertionError) as caught:
        rehearse(making(Script("s"), world, "a", rollback=nothing), observe=lambda: world)
    assert str(caught.value).splitlines() == [
        'the rehearsal of "s" found 1 problem:',
        '  "Main::a": its rollback left something behind, when the whole run is undone',
        "      observe()['things'] gained 'a-0'",
        "      observe()['count'] was 0, and is now 1",
    ]


def test_errors_and_false_claims_of_no_change_are_findings(world):
    script = Script("s").add_step("a", nothing, rollback=fail, cleanup=fail)
    script = script.add_step("b", lambda s: Unchanged(world["things"].append(1)), rollback=nothing).add_step("c", fail)
    assert findings(script, world) == [
        ("a", "its cleanup raised Boom: boom"),
        ("a", "its rollback raised Boom: boom"),
        ("b", "it returned Unchanged, and left something behind"),
        ("c", "it raised Boom: boom"),
    ]


def test_calling_each_rollback_twice_finds_one_that_is_not_safe_to_repeat(world):
    script = making(Script("s"), world, "raises")
    script = script.add_step(
        "drifts", lambda s: world.update(n=1), rollback=lambda r: world.pop("n", None) or world.update(again=1)
    )
    assert rehearse(script, observe=lambda: world).runs == 3
    problems = dict(reversed(findings(script, world, twice=True)))
    assert (
        "a second call raised ValueError" in problems["raises"]
        and "a second call changed the world" in problems["drifts"]
    )


def test_the_async_twin_takes_async_hooks_and_steps(world):
    async def observe():
        return world

    async def leak(s):
        world["count"] += 1

    sound = making(Script("s"), world, "a")
    assert asyncio.run(rehearse_async(sound, observe=observe)).runs == 2
    with pytest.raises(RehearsalError, match='"Main::leak": it has no rollback'):
        asyncio.run(rehearse_async(sound.add_step("leak", leak), observe=observe))
    with pytest.raises(UsageError, match="rehearse_async"):
        rehearse(sound, observe=observe)


def test_one_callable_can_be_tested_with_a_ready_context():
    events, token = Events(), CancelToken()
    s = step_context(
        "input",
        {"x": 1},
        attempt=2,
        flags={"f": 1},
        answers={"sure?": True},
        reporter=events,
        signal=token,
        step="boot",
    )
    s.log("hello")
    assert (s.input, s.ctx, s.attempt, s.flags, s.prompt.confirm("sure?"), s.signal.cancelled) == (
        "input",
        {"x": 1},
        2,
        {"f": 1},
        True,
        False,
    )
    token.cancel()
    assert s.signal.cancelled and (events[0].step, events[0].message) == ("boot", "hello")
    r = rollback_context(ctx={"x": 1}, output=5, error=Boom())
    assert (r.output, type(r.error), r.ctx, r.signal.cancelled) == (5, Boom, {"x": 1}, False)
    assert rollback_context(run_id="r").idempotency_key == step_context(run_id="r").idempotency_key


def test_a_rollback_that_outlasts_its_timeout_is_a_finding(world):
    script = Script("s").add_step("a", nothing, rollback=nothing, rollback_timeout=0)
    assert findings(script, world) == [("a", "its rollback outlasted its timeout of 0s")]


def test_an_error_in_observe_is_raised_once_the_run_is_unwound(world):
    with pytest.raises(ZeroDivisionError):
        rehearse(making(Script("s"), world, "a"), observe=lambda: 1 / (1 - world["count"]))
    assert world == {"things": [], "count": 0}


def test_an_observation_must_compare_by_value(world):
    assert rehearse(making(Script("s"), world, "a"), observe=world.items).runs == 2
    with pytest.raises(UsageError, match="compares by value"):
        rehearse(making(Script("s"), world, "a"), observe=object)


def test_a_cleanup_can_be_tested_with_a_ready_context():
    c = cleanup_context("input", {"x": 1}, cause=Boom(), attempt=2)
    assert (c.input, c.ctx, type(c.cause), c.attempt) == ("input", {"x": 1}, Boom, 2)


def test_an_interrupt_in_observe_unwinds_the_run_in_progress_and_ends_the_rehearsal(world, log):
    def observe():
        if world["count"] and "interrupted" not in log:
            log.append("interrupted")
            raise KeyboardInterrupt
        return world

    script = making(Script("s"), world, "a").add_step("b", lambda s: log.append("b")).add_step("c", nothing)
    with pytest.raises(KeyboardInterrupt):
        rehearse(script, observe=observe)
    assert world == {"things": [], "count": 0} and log == ["interrupted"]


@pytest.mark.parametrize("during", ["handler", "rollback"])
def test_cancelling_an_async_rehearsal_unwinds_the_run_in_progress_and_is_handed_back(world, log, during):
    async def cancelled():
        async def call(role):
            if role == during:
                log.append(role)
                task.cancel()
                await asyncio.sleep(3600 if role == "handler" else 0.01)
                log.append("finished")

        script = making(Script("s"), world, "a")
        script = script.add_step("b", lambda s: call("handler"), rollback=lambda r: call("rollback"))
        task = asyncio.create_task(rehearse_async(script.add_step("c", nothing), observe=lambda: world))
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancelled()) and world == {"things": [], "count": 0}
    assert log == {"handler": ["handler"], "rollback": ["rollback", "finished"]}[during]
