"""Matching today's script to the steps that a run recorded, by name."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from attrs import evolve

from backout.journal.reading import Reading
from backout_core.basics.text import quoted
from backout_core.cache import CacheSnapshot
from backout_core.machine.facts import Record
from backout_core.plan.plan import AnyPlan
from backout_core.plan.planner import plan_tree
from backout_core.tree.lines import Line, differences, steps_in, tree_from
from backout_core.tree.nodes import Tree, named, tree_of
from backout_core.tree.specs import End, FanOutSpec, MountSpec, Spec, StepSpec
from backout_core.tree.table import Code, Item

# What decides the input, the context and the key that a rollback is given.
_FIXED = ("provides", "clean", "parallel", "mounts", "renew_key")
# What a step may gain, but not lose while its work may exist.
_KEPT = {
    "rollback": "had a rollback then, and has none now",
    "teardown": "had a teardown then, and has none now",
    "irreversible": "was irreversible then, and is not now",
}


def difference(plan: AnyPlan, run: Reading, values: Mapping[str, Any]) -> str | None:
    """How the script departs from the steps that the run reached."""
    now = {line["name"]: (position, line) for position, line in steps_in(plan.lines).items()}
    then = _lines_reached(run)
    if missing := [line["name"] for line in then if line["name"] not in now]:
        return f"it reached {quoted(missing)}, which the script no longer has"
    for earlier, later in pairwise(line["name"] for line in then):
        if now[earlier][0] > now[later][0]:
            return f"it had {quoted([earlier])} before {quoted([later])}, which the script has after"
    standing = {
        step.line.get("name")
        for step in run.steps
        if step.report.status in ("success", "rollback-failed")
        or ("irreversible" in step.line and step.report.in_doubt)
    }
    changed: dict[str, list[str]] = {}
    for found in differences([*map(_comparable, then)], [_comparable(now[line["name"]][1]) for line in then]):
        assert found.now is not None and found.option is not None
        name = found.now["name"]
        if found.option in _KEPT and found.option not in found.now and name in standing:
            return f"{quoted([name])} {_KEPT[found.option]}"
        if found.option in _FIXED:
            changed.setdefault(name, []).append(found.option)
    for name, options in changed.items():
        return f"{quoted([name])} differs in {' and '.join(options)}, which could change what a rollback gets"
    if "tree" in run.session and plan.definition.body.depth:
        scopes = _scopes(tree_from(run.session["tree"])), _scopes(plan.tree)
        for earlier, later in pairwise(line["name"] for line in then):
            shared_then, shared_now = (len(scope[earlier] & scope[later]) for scope in scopes)
            if shared_then != shared_now:
                was, has = ("one mount", "two") if shared_then > shared_now else ("two mounts", "one")
                steps = f"{quoted([earlier])} and {quoted([later])}"
                return f"it had {steps} in {was} with provides, where the script has {has}"
    for _, (first, *others) in _inputs_then(plan.tree, run, values):
        if others:
            phases = [quoted([place.partition(" ")[2]]) for place in (first, others[0])]
            return f"it mounted {' and '.join(phases)} with an input each, where the script has one for both"
    return None


def absent_keys(due: Iterable[Record], run: Reading) -> str | None:
    """A key that a rollback has come to ask for, but that the run's context did not have."""
    asked_then = {(step.address, key) for step in run.steps for key in step.line.get("rollback_keys", ())}
    for record in due:
        step = record.step
        new = [key for key in step.spec.rollback_keys if (step.address, key) not in asked_then]
        if absent := [key for key in new if key not in record.ctx]:
            return f"the rollback of {quoted([step.address])} now asks for {quoted(absent)}, which the run did not have"
    return None


def given_values(plan: AnyPlan) -> dict[str, dict[str, object]]:
    """The inputs of mounts and the items of lists. Rollbacks must get these very values again."""
    if not plan.definition.body.depth:
        return {}
    return {
        "mounts": {
            places[0]: plan.table[position].input for position, places in _mounts_given_values(plan.tree).items()
        },
        "items": {name: [list(item) for item in plan.table[position].items] for position, name in _lists(plan.tree)},
    }


def as_recorded(
    today: AnyPlan, run: Reading, values: Mapping[str, Any], whole: bool, snapshot: CacheSnapshot
) -> AnyPlan:
    """Today's callables, with the run's scope, values and pace.

    Unless it is to be `whole`, it lacks what was added since. That never ran, so an unwind has no use for it.
    """
    row, table = today.tree.row, list(today.table)
    for position, name in _lists(today.tree):
        if name in values.get("items", ()):
            table[position] = evolve(table[position], items=tuple(Item(*item) for item in values["items"][name]))
    for position, (place,) in _inputs_then(today.tree, run, values):
        table[position] = evolve(table[position], input=values["mounts"][place])
    fans_out = "tree" in run.session and any(isinstance(spec, FanOutSpec) for spec in row)
    recorded = named(tree_from(run.session["tree"]).row) if fans_out else ()
    paces = {name: spec.at_once for name, spec in recorded if isinstance(spec, FanOutSpec)}
    steps = {line["name"] for line in run.lines.values()}
    kept: list[tuple[Spec | End, Code]] = []
    dropping = 0
    for (name, spec), code in zip(named(row), table, strict=True):
        if dropping or (isinstance(spec, FanOutSpec) and name not in paces and not whole):
            dropping += isinstance(spec, FanOutSpec | MountSpec) - isinstance(spec, End)
        elif isinstance(spec, FanOutSpec):
            kept.append((evolve(spec, at_once=paces.get(name, spec.at_once)), code))
        elif whole or name in steps or not isinstance(spec, StepSpec):
            kept.append((spec, code))
    script = evolve(today.tree.script, rollback=run.session["scope"], on_guard_error=run.session["on_guard_error"])
    return plan_tree(
        today.definition, tree_of(script, (spec for spec, _ in kept)), [code for _, code in kept], snapshot
    )


def _comparable(line: Line) -> Line:
    line = {option: value for option, value in line.items() if option != "renew_key" or value}
    return line | {"clean": sorted(line["clean"])} if "clean" in line else line


def _lines_reached(run: Reading) -> list[Line]:
    names = {step.line.get("name") for step in run.steps if step.was_reached}
    return [line for line in run.lines.values() if line["name"] in names]


def _lists(tree: Tree) -> Iterator[tuple[int, str]]:
    for position, (name, spec) in enumerate(named(tree.row)):
        if isinstance(spec, FanOutSpec) and spec.items == "list":
            yield position, name


def _scopes(tree: Tree) -> dict[str, set[int]]:
    """For each step, the positions of the mounts around it that keep their keys to themselves."""
    found: dict[str, set[int]] = {}
    around: list[set[int]] = [set()]
    for position, (name, spec) in enumerate(named(tree.row)):
        if isinstance(spec, End):
            around.pop()
        elif isinstance(spec, MountSpec | FanOutSpec):
            around.append(around[-1] | {position} if isinstance(spec, MountSpec) and spec.provides else around[-1])
        elif isinstance(spec, StepSpec):
            found[name] = around[-1]
    return found


def _mounts_given_values(tree: Tree) -> dict[int, list[str]]:
    """The places in each mount that is given a value, by its position. Its input is stored under the first."""
    found: dict[int, list[str]] = {}
    around: list[int | None] = []
    for position, (name, spec) in enumerate(named(tree.row)):
        if isinstance(spec, End):
            around.pop()
        elif isinstance(spec, MountSpec | FanOutSpec):
            around.append(position if isinstance(spec, MountSpec) and spec.input == "value" else None)
        elif isinstance(spec, StepSpec):
            for depth, mount in enumerate(around, 1):
                if mount is not None:
                    found.setdefault(mount, []).append(_place(depth, name))
    return found


def _inputs_then(tree: Tree, run: Reading, values: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
    """For today's mounts, the stored inputs that their steps had. A mount may have gained, lost or swapped phases."""
    stored_under: dict[str, str] = {}
    latest: dict[int, str] = {}
    for depth, place in _places(run.lines.values()):
        if place in values["mounts"]:
            latest[depth] = place
        stored_under[place] = latest[depth]
    reached = {place for _, place in _places(_lines_reached(run))}
    for position, places in _mounts_given_values(tree).items():
        known = [place for place in places if place in stored_under]
        if deciding := [place for place in known if place in reached] or known[:1]:
            yield position, list(dict.fromkeys(stored_under[place] for place in deciding))


def _places(lines: Iterable[Line]) -> Iterator[tuple[int, str]]:
    for line in lines:
        for depth, (input, _) in enumerate(line.get("mounts", ()), 1):
            if input == "value":
                yield depth, _place(depth, line["name"])


def _place(depth: int, address: str) -> str:
    """A mount has no name of its own, so it is known by its depth and its steps' phases."""
    return f"{depth} {address.partition('::')[0]}"
