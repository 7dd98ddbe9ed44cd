import sys
from decimal import Decimal

import pytest

from backout import (
    Cache,
    FlagError,
    MemoryStore,
    MissingFlagValueError,
    Script,
    StepDefinitionError,
    UnknownFlagError,
    run,
)

FLAGGED = (
    Script("deploy")
    .define_flag("target_env", short="e", default="dev", choices=["dev", "prod"], help="100% of where")
    .define_flag("replicas", default=1)
    .define_flag("wait", boolean=True, default=True)
    .define_flag("no_cache", default=False)
    .define_flag("tag", long="image-tag", type=str.upper)
    .add_step("read flags", lambda s: s.flags)
)
DEFAULTS = {"target_env": "dev", "replicas": 1, "wait": True, "no_cache": False, "tag": None}


@pytest.mark.parametrize(
    ("argv", "changed"),
    [
        ([], {}),
        (["--target-env", "prod"], {"target_env": "prod"}),
        (["--target-env=prod", "--replicas", "3"], {"target_env": "prod", "replicas": 3}),
        (["-e", "prod", "--no-wait", "--no-cache"], {"target_env": "prod", "wait": False, "no_cache": True}),
        (["--image-tag", "v1"], {"tag": "V1"}),
    ],
)
def test_flags_are_parsed_by_name(argv, changed):
    assert run(FLAGGED, argv=argv, silent=True).ctx == DEFAULTS | changed


@pytest.mark.parametrize(
    ("argv", "kind", "hint"),
    [
        (["--replica=2"], UnknownFlagError, "did you mean --replicas"),
        (["--tar", "prod"], UnknownFlagError, "did you mean --target-env"),
        (["stray"], UnknownFlagError, "the flags are"),
        (["--replicas"], MissingFlagValueError, "--replicas needs a value"),
        (["-e", "--wait"], MissingFlagValueError, "--target-env needs a value"),
        (["--replicas", "many"], FlagError, "invalid int value"),
        (["-e", "qa"], FlagError, "invalid choice"),
        (["--no-cache", "false"], UnknownFlagError, "unknown argument"),
        (["--wait=false"], FlagError, "--wait"),
    ],
)
def test_bad_flags_are_raised_before_any_step(argv, kind, hint, log):
    with pytest.raises(kind, match=hint):
        run(FLAGGED.add_step("work", log.append), argv=argv, silent=True)
    assert log == []


def test_help_shows_the_flags_and_the_outline(capsys):
    with pytest.raises(SystemExit) as caught:
        run(FLAGGED, argv=["--help"])
    shown = capsys.readouterr().out
    assert caught.value.code == 0 and "100% of where (default: dev)" in shown and "    read flags" in shown


def test_only_a_script_that_defines_flags_looks_at_the_process_arguments(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--replicas=2"])
    assert run(FLAGGED, silent=True).ctx["replicas"] == 2
    assert run(Script("host").use(FLAGGED), silent=True).ctx == {}


def test_flags_are_read_only():
    result = run(FLAGGED.add_step("write", lambda s: s.flags.update(tag=1)), argv=[], silent=True)
    assert isinstance(result.error, AttributeError)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"boolean": True, "default": "false"}, "give True or False"),
        ({"choices": [1, "a"]}, "give it a type"),
        ({"choices": 5}, "give a list"),
        ({"long": 5}, "as a string"),
    ],
)
def test_a_flag_that_could_not_work_is_refused(options, remedy):
    with pytest.raises(StepDefinitionError, match=remedy):
        Script("t").define_flag("x", **options)


def test_choices_of_whole_and_fractional_numbers_can_all_be_typed():
    script = Script("t").define_flag("x", default=1, choices=[1, 1.5]).add_step("read", lambda s: s.flags)
    assert run(script, argv=["--x=1.5"], silent=True).ctx == {"x": 1.5}


def test_a_type_with_an_error_of_its_own_still_gives_a_flag_error():
    with pytest.raises(FlagError, match="invalid Decimal value: 'abc'"):
        run(Script("t").define_flag("x", type=Decimal), argv=["--x=abc"])


def test_flags_serve_as_a_cache_key():
    script = FLAGGED.add_step("build", lambda s: None, cache=Cache(MemoryStore(), key=lambda g: g.flags))
    runs = [run(script, argv=argv, silent=True) for argv in ([], [], ["--no-wait"])]
    assert [result.steps[-1].status for result in runs] == ["success", "cached", "success"]
