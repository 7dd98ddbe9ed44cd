from typing import TypedDict

import pytest

from backout_core.unknown import PartlyKnown, Unknown
from driven import BOOM, Driven, mount, never, phase, script, step

INNER = script(phase("I"), "i", name="inner")


class Needs(TypedDict):
    x: int
    y: int


@pytest.mark.parametrize(("options", "input"), [({}, "input"), ({"input": "own"}, "own"), ({"input": None}, None)])
def test_a_mount_has_its_hosts_input_unless_it_is_given_one(options, input):
    run = Driven(script(mount(INNER, **options), phase("P"), "a")).past("i")
    assert (run["handler i"].input, run["handler a"].input) == (input, "input")


def test_a_mapper_is_asked_once_and_its_answer_is_the_input_of_handlers_and_rollbacks():
    run = Driven(script("a", mount(script("i", "j"), prefix="m", input=never), phase("P"), "b"))
    assert run.returns("handler a", {"x": 1}) == ["mapper m"] and run["mapper m"].ctx == {"x": 1}
    assert run.returns("mapper m", "mapped") == ["handler i"]
    assert run.events == ["phase m / Main", "try m / Main::i #1"]
    run.past("i", "j").raises("handler b")
    assert run.finish() == ["rollback i", "rollback a"]
    assert [run[name].input for name in ("handler j", "rollback i", "rollback a")] == ["mapped", "mapped", "input"]


def test_a_mounts_input_is_parsed_by_its_schema_after_the_mapper():
    run = Driven(script(mount(INNER.define_input(int), input=never)))
    assert run.returns("mapper inner", "1") == ["parse inner"] and run["parse inner"].value == "1"
    assert run.returns("parse inner", 1) == ["handler i"] and run["handler i"].input == 1


def test_without_provides_a_mount_writes_to_its_hosts_context():
    run = Driven(script("a", mount(INNER)))
    run.returns("handler a", {"x": 1, "y": 1})
    run.returns("handler i", {"x": 2})
    assert run.result.ctx == {"x": 2, "y": 1}


def test_provides_gathers_what_a_mount_wrote_and_leaves_the_hosts_keys_alone():
    run = Driven(script("a", mount(script(phase("I"), step("i", clean=["y"])), provides="eu")))
    run.returns("handler a", {"x": 1, "y": 1, "z": 1})
    assert run["handler i"].ctx == {"x": 1, "y": 1, "z": 1}
    run.returns("handler i", {"x": 2})
    assert run.result.ctx == {"x": 1, "y": 1, "z": 1, "eu": {"x": 2}} and type(run.result.ctx["eu"]) is dict


def test_mounts_nest_and_a_failure_closes_them_all():
    middle = script(mount(script("i", "j"), prefix="n", provides="n", input="deep"))
    run = Driven(script(mount(middle, prefix="m", provides="m")))
    run.returns("handler i", {"x": 1})
    assert (run.raises("handler j"), run.finish(), run["rollback i"].input) == (["rollback i"], [], "deep")
    assert (run.verdict, run.result.ctx) == ("failed at m / n / Main::j: ValueError: boom", {"m": {"n": {"x": 1}}})


def test_a_mount_without_steps_asks_nothing():
    run = Driven(script(mount(script().requires(Needs), input=never, provides="m"), phase("P"), "a"))
    assert (run.effects, run["handler a"].input, run["handler a"].ctx) == (["handler a"], "input", {"m": {}})


def test_an_error_in_a_mapper_escapes():
    run = Driven(script("a", mount(INNER, input=never))).past("a")
    assert (run.raises("mapper inner"), run.ending.raises, run.statuses) == ([], BOOM, ["success", "failed"])


def test_an_input_that_does_not_parse_fails_the_mounts_first_step_and_unwinds():
    run = Driven(script("a", mount(INNER.define_input(int)))).past("a")
    assert (run.raises("parse inner"), run.finish()) == (["rollback a"], [])
    assert (run.verdict, run.ending.raises) == ("failed at I::i: ValueError: boom", None)


@pytest.mark.parametrize(
    ("output", "missing", "has"), [({}, '"x", "y"', "no keys"), ({"x": 1, 2: 2}, '"y"', '"x", "2"')]
)
def test_unmet_needs_fail_the_mounts_first_step_and_unwind(output, missing, has):
    run = Driven(script("a", mount(INNER.requires(Needs))))
    assert (run.returns("handler a", output), run.finish()) == (["rollback a"], [])
    assert run.verdict == (
        f'failed at I::i: MissingKeysError: script "inner" requires {missing}, but the context has {has}; '
        "mount it after the steps that provide what it requires"
    )


@pytest.mark.parametrize("output", [{"x": 1, "y": 2}, Unknown("Main::a")])
def test_needs_are_met_by_their_keys_or_by_an_output_that_a_dry_run_cannot_know(output):
    run = Driven(script("a", mount(INNER.requires(Needs))), dry_run=True)
    assert run.returns("handler a", output) == ["handler i"]


def test_an_unknown_input_is_passed_on_unparsed_with_a_warning():
    run = Driven(script(mount(INNER.define_input(int), input=never)), dry_run=True)
    assert run.returns("mapper inner", Unknown("z")) == ["handler i"]
    assert (run.events[0], run["handler i"].input) == ("warned dry-run-assumed", Unknown("z"))


@pytest.mark.parametrize(("value", "kind"), [(1, dict), (Unknown("I::i"), PartlyKnown)])
def test_what_a_mount_provides_in_a_dry_run_is_marked_if_any_of_it_is_unknown(value, kind):
    run = Driven(script(mount(INNER, provides="m"), phase("P"), "a"), dry_run=True)
    run.returns("handler i", {"x": value})
    provided = run["handler a"].ctx["m"]
    assert (type(provided), provided) == (kind, {"x": value})


def test_a_script_that_is_nothing_but_a_mount_does_not_give_it_its_own_input():
    run = Driven(script(mount(script(mount(INNER, input="inner's"), name="middle"), input="middle's")))
    assert run["handler i"].input == "inner's"
