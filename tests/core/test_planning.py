import json
import time

import pytest

from backout import Cache, CacheEntry, MemoryStore, Retry, Script, UnknownStepError, UsageError, plan, read_cache
from engines import codes, fail, nothing


def stored(*slots):
    store = MemoryStore()
    for slot in slots:
        store.write(slot, CacheEntry({}, time.time()))
    return store


def planned(script):
    return plan(script, cache=read_cache(script))


def undo_of(made, step):
    return [(undo.step, undo.conditional) for undo in made.if_fails(step).undo]


HIT = stored("P", "P::a")


@pytest.mark.parametrize(
    ("phase", "step", "action", "undo"),
    [
        ({}, {}, "run", [("a", False)]),
        ({}, {"cache": stored()}, "run", [("a", False)]),
        ({"cache": Cache(stored(), stale=fail)}, {"cache": Cache(stored(), key=fail)}, "run", [("a", False)]),
        ({}, {"when": fail}, "conditional", [("a", True)]),
        ({"when": fail}, {}, "conditional", [("a", True)]),
        ({}, {"cache": HIT}, "cached", []),
        ({"cache": HIT}, {"when": fail}, "cached", []),
        ({"cache": Cache(HIT, stale=fail)}, {"cache": HIT}, "cached", []),
        ({}, {"cache": HIT, "when": fail}, "conditional", []),
        ({"cache": HIT, "when": fail}, {}, "conditional", []),
        ({}, {"cache": Cache(HIT, stale=fail)}, "conditional", [("a", True)]),
        ({"cache": Cache(HIT, key=fail)}, {}, "conditional", [("a", True)]),
    ],
)
def test_the_plan_says_what_each_step_will_do_without_calling_anything(phase, step, action, undo):
    script = Script("s").add_phase("P", **phase).add_step("a", fail, rollback=fail, **step)
    made = planned(script.add_phase("Q").add_step("b", fail))
    assert (made.steps[0].action, undo_of(made, "b")) == (action, undo)


def test_without_a_snapshot_or_in_a_mode_that_does_not_read_every_slot_is_a_miss():
    script = Script("s").add_phase("P").add_step("a", fail, cache=HIT)
    snapshots = [None, read_cache(script, "off"), read_cache(script, "refresh"), read_cache(script, "read-only")]
    assert [plan(script, cache=snapshot).steps[0].action for snapshot in snapshots] == ["run", "run", "run", "cached"]


def test_the_preview_says_what_is_left_and_why():
    script = (
        Script("s", rollback="phase")
        .add_step("early", fail, rollback=fail)
        .add_phase("P", when=fail)
        .add_step("a", fail, rollback=fail, cache=HIT)
        .add_step("plain", fail)
        .add_step("kept", fail, rollback=fail)
        .add_step("last", fail, rollback=fail)
        .add_step("unreached", fail, rollback=fail)
    )
    assert str(planned(script).if_fails("last")).splitlines() == [
        "If P::last fails:",
        "  undo   P::kept",
        "  leave  Main::early (out-of-scope)",
        "  leave  P::a (cached)",
        "  leave  P::plain (no-rollback)",
    ]
    assert str(planned(script).if_fails("early")) == "If Main::early fails:\n  nothing to undo"


def test_parallel_siblings_are_conditional_only_while_their_phase_runs():
    script = Script("s").add_phase("P", parallel=True)
    for name in "abc":
        script = script.add_step(name, fail, rollback=fail)
    made = plan(script.add_phase("Q").add_step("d", fail))
    assert undo_of(made, "b") == [("c", True), ("a", True)]
    assert undo_of(made, "d") == [("c", False), ("b", False), ("a", False)]
    assert "undo   P::c (if it ran)" in str(made.if_fails("b"))


def test_a_step_is_found_by_address_or_by_a_unique_name():
    made = plan(Script("s").add_step("deploy", fail).add_step("check", fail).add_phase("P").add_step("check", fail))
    assert [made.step(name).index for name in ("deploy", "P::check", made.steps[1].ref)] == [0, 2, 1]
    for name, hint in [
        ("check", 'say which: "Main::check", "P::check"'),
        ("deplyo", 'did you mean "deploy"'),
        ("P::chek", 'did you mean "P::check"'),
        ("zzz", 'it has "Main::deploy", "Main::check", "P::check"'),
    ]:
        with pytest.raises(UnknownStepError, match=hint):
            made.if_fails(name)


@pytest.mark.parametrize(
    ("phase", "step", "warned"),
    [
        ({}, {"cache": HIT, "rollback": fail}, ["cached-rollback"]),
        ({"cache": HIT}, {"rollback": fail}, ["cached-rollback"]),
        ({}, {"cache": Cache(HIT, evict_on_rollback=True), "rollback": fail}, []),
        ({}, {"cache": HIT}, []),
        ({}, {"timeout": 1, "retry": Retry(2)}, ["timeout-without-cleanup"]),
        ({}, {"timeout": 1, "rollback": fail}, ["timeout-without-cleanup"]),
        ({}, {"timeout": 1, "rollback": fail, "cleanup": fail}, []),
        ({}, {"timeout": 1}, []),
    ],
)
def test_the_plan_warns_of_hazards_with_their_remedy(phase, step, warned):
    made = plan(Script("s").add_phase("P", **phase).add_step("a", fail, **step))
    assert codes(made) == warned
    assert all("P::a" in warning.message and warning.remedy in str(made) for warning in made.warnings)


def test_a_dropped_result_of_add_step_is_warned_of():
    script = Script("s")
    script.add_step("a", nothing)
    assert codes(plan(script)) == ["no-steps"]


def test_plans_compare_by_value():
    def build():
        return Script("s").add_phase("P").add_step("a", fail, cache=HIT)

    assert planned(build()) == planned(build()) != plan(build())
    assert hash(planned(build())) == hash(planned(build()))


SAMPLE = (
    Script("s", description="about")
    .add_step("a", fail, rollback=fail, rollback_keys=["k"], timeout=2, cleanup=fail, retry=Retry(3), description="d")
    .add_phase("P", parallel=True)
    .add_step('b"] --> <b>#`\n', fail, when=fail)
    .add_step("c", fail)
    .add_phase("Q")
    .add_step("d", fail)
)


def test_a_plan_is_data_for_json():
    data = json.loads(json.dumps(plan(SAMPLE).to_dict()))
    assert data | {"steps": data["steps"][0]} == {
        "script": "s",
        "description": "about",
        "rollback": "all",
        "warnings": [],
        "steps": {"phase": "Main", "name": "a", "action": "run", "description": "d", "parallel": False}
        | {"has_rollback": True, "rollback_keys": ["k"], "attempts": 3, "timeout": 2},
    }


def test_no_name_breaks_out_of_its_mermaid_label():
    assert plan(SAMPLE).to_mermaid().splitlines() == [
        "flowchart TD",
        '  subgraph p0["Main"]',
        '    s0["a<br/>can be undone"]',
        "  end",
        '  subgraph p1["P"]',
        '    s1["b#34;#93; --#62; #60;b#62;#35;#96;#92;n<br/>conditional"]',
        '    s2["c"]',
        "  end",
        '  subgraph p3["Q"]',
        '    s3["d"]',
        "  end",
        "  s0 --> p1",
        "  p1 --> s3",
    ]


def test_plan_refuses_what_is_no_script_or_no_snapshot():
    with pytest.raises(UsageError, match="call it first"):
        plan(lambda: SAMPLE)
    with pytest.raises(UsageError, match="read_cache"):
        plan(SAMPLE, cache="on")
