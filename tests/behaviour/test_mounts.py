from dataclasses import dataclass
from typing import NotRequired, TypedDict

import pytest

from backout import MissingKeysError, SchemaValidationError, Script
from engines import Boom, fail, nothing, started, statuses


@dataclass
class Region:
    name: str


class Needs(TypedDict):
    image: str
    zone: str
    extra: "NotRequired[str]"


def provision(log):
    return Script("provision").add_step(
        "boot",
        lambda s: {"server": f"{s.input}-1"},
        rollback=lambda r: log.append((r.phase, r.input, r.output, dict(r.ctx))),
        rollback_keys=["server"],
    )


def test_a_script_mounted_twice_has_each_mounts_work_undone_once(engine, log):
    script = (
        Script("s").use(provision(log), prefix="eu", input="eu").use(provision(log), prefix="us", input=lambda g: "us")
    )
    engine.run(script.add_phase("Check").add_step("check", fail))
    assert log == [
        ("us / Main", "us", {"server": "us-1"}, {"server": "us-1"}),
        ("eu / Main", "eu", {"server": "eu-1"}, {"server": "eu-1"}),
    ]


def test_provides_gathers_what_a_mount_wrote_and_leaves_the_hosts_keys(engine):
    inner = (
        Script("inner")
        .add_step("a", lambda s: {"x": s.ctx["x"] + 1, "tmp": 1})
        .add_step("b", nothing, clean=["tmp", "y"])
    )
    script = Script("s").add_step("start", lambda s: {"x": 1, "y": 1})
    script = script.use(inner, prefix="eu", provides="eu").use(inner, prefix="us", provides="us")
    assert engine.run(script).ctx == {"x": 1, "y": 1, "eu": {"x": 2}, "us": {"x": 2}}


def test_a_failure_inside_a_mount_still_leaves_its_keys_under_provides(engine):
    inner = Script("inner").add_step("a", lambda s: {"x": 2}).add_step("b", fail)
    script = Script("s").add_step("start", lambda s: {"x": 1}).use(inner, prefix="eu", provides="eu")
    assert engine.run(script).ctx == {"x": 1, "eu": {"x": 2}}


def test_mounts_nest_and_the_hosts_input_returns_after_each(engine):
    leaf = Script("leaf").add_step("a", lambda s: {"input": s.input})
    middle = Script("middle").use(leaf, prefix="leaf", input=lambda g: g.input + 1, provides="leaf")
    middle = middle.add_phase("Own").add_step("b", lambda s: {"input": s.input})
    script = (
        Script("s")
        .use(middle, prefix="mid", input=10, provides="mid")
        .use(leaf, prefix="none", input=None, provides="none")
    )
    result = engine.run(script.use(leaf).use(Script("empty"), input=fail, provides="empty"), "host")
    assert result.ctx == {
        "mid": {"leaf": {"input": 11}, "input": 10},
        "none": {"input": None},
        "input": "host",
        "empty": {},
    }
    assert result.steps[0].phase == "mid / leaf / Main"


def test_a_mapper_is_asked_once_when_its_mount_is_reached(engine, log):
    inner = Script("inner").add_phase("A").add_step("a", nothing).add_phase("B").add_step("b", nothing)
    engine.run(Script("s").add_step("start", lambda s: {"x": 1}).use(inner, input=lambda g: log.append(dict(g.ctx))))
    assert log == [{"x": 1}]


def test_the_hosts_options_rule(engine, log):
    inner = started(log, "a", rollback="none").add_step("b", fail)
    engine.run(Script("s").use(inner))
    assert log == ["a", "-a"]


def test_an_error_in_a_mapper_is_raised_with_nothing_undone(engine, log):
    with pytest.raises(Boom):
        engine.run(started(log, "a").use(provision(log), prefix="eu", input=fail))
    assert log == ["a"]


def test_unmet_needs_fail_the_run_at_the_mount_and_name_the_keys(engine, log):
    script = started(log, "a").add_step("z", lambda s: {"zone": "z"}).use(provision(log).requires(Needs), prefix="eu")
    result = engine.run(script)
    assert isinstance(result.error, MissingKeysError) and 'requires "image", but the context has "zone"' in str(
        result.error
    )
    assert (log, statuses(result)["boot"]) == (["a", "-a"], "failed")


def test_a_script_with_needs_cannot_run_without_a_host(engine, log):
    with pytest.raises(MissingKeysError, match='"image", "zone"'):
        engine.run(started(log, "a").requires(Needs))
    assert log == []


def test_a_mounted_script_validates_its_input_as_early_as_can_be(engine, log):
    inner = Script("inner").define_input(Region).add_step("b", lambda s: {"name": s.input.name})
    assert engine.run(Script("s").use(inner, input=lambda g: {"name": "eu"})).ctx == {"name": "eu"}
    with pytest.raises(SchemaValidationError):
        engine.run(started(log, "a").use(inner, prefix="p", input={"name": 1}))
    assert log == []
    mapped = engine.run(started(log, "a").use(inner, prefix="p", input=lambda g: {"name": 1}))
    assert isinstance(mapped.error, SchemaValidationError) and log == ["a", "-a"]


def test_a_mounted_scripts_parsing_function_is_called_once(engine):
    inner = (
        Script("inner").define_input(lambda raw: raw.pop("region", "default")).add_step("a", lambda s: {"in": s.input})
    )
    assert engine.run(Script("s").use(inner, input={"region": "eu"})).ctx == {"in": "eu"}
