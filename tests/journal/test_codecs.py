import enum
import json
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest

from backout import JsonCodec, PickleCodec, Unchanged, UsageError
from backout.values.json_values import first_difference


class Colour(enum.Enum):
    RED = (1, 2)


class Pair(NamedTuple):
    left: date
    right: tuple


@dataclass(frozen=True)
class Server:
    name: str
    pair: Pair


@attrs.frozen
class Doubling:
    _number: int = attrs.field(converter=lambda number: number * 2)


class Model(pydantic.BaseModel):
    day: date


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, "\ud800é", 10**30, float("inf"), b"\xff"],
        {"$type": "tuple", "value": []},
        {1: (2,), (3,): {4}, None: frozenset({5})},
        [OrderedDict(a=1), deque([1], 3), Decimal("1.10"), UUID(int=1), Path("a"), PureWindowsPath("C:/a")],
        [
            datetime(2030, 1, 2, tzinfo=UTC),
            datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("UTC")),
            time(1),
            timedelta(1, 2, 3),
        ],
        Unchanged([Colour.RED, Server("a", Pair(date(2030, 1, 2), ())), Doubling(1), Model(day=date(2030, 1, 2))]),
    ],
    ids=range(6),
)
def test_json_gives_back_equal_values_of_the_same_types(value):
    copy = JsonCodec().decode(JsonCodec().encode(value))
    assert first_difference(value, copy, "value") is None and repr(copy) == repr(value)


@pytest.mark.parametrize("value", [object(), defaultdict(list), print, ValueError()], ids=range(4))
def test_json_refuses_what_it_would_change(value):
    with pytest.raises(UsageError, match="JSON cannot hold"):
        JsonCodec().encode([value])


def test_a_local_class_needs_to_be_listed():
    @dataclass
    class Local:
        x: int

    with pytest.raises(UsageError, match="top of a module"):
        JsonCodec().encode(Local(1))
    codec = JsonCodec([Local])
    assert codec.decode(codec.encode(Local(1))) == Local(1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("builtins:print", "cannot be found"),
        ("this:s", "cannot be found"),
        (f"{__name__}:Server", "had the fields name, and now has name, pair"),
    ],
)
def test_json_builds_only_whole_data_classes_that_are_already_imported(name, message):
    with pytest.raises(UsageError, match=message):
        JsonCodec().decode(json.dumps({"$type": name, "value": {"name": "a"}}).encode())


def define(monkeypatch, make, **fields):
    kind = make(fields)
    kind.__module__ = "shapes"
    monkeypatch.setitem(sys.modules, "shapes", SimpleNamespace(Shape=kind))
    return kind


def as_dataclass(fields, **options):
    return make_dataclass("Shape", [(name, str, default) for name, default in fields.items()], **options)


MAKERS = [
    as_dataclass,
    lambda fields: as_dataclass(fields, slots=True, frozen=True),
    lambda fields: attrs.make_class(
        "Shape", {name: attrs.field(default=value) for name, value in fields.items()}, slots=True
    ),
    lambda fields: namedtuple("Shape", fields, defaults=fields.values()),
    lambda fields: pydantic.create_model("Shape", **{name: (str, value) for name, value in fields.items()}),
]


@pytest.mark.parametrize("codec", [JsonCodec(), PickleCodec()], ids=repr)
@pytest.mark.parametrize("make", MAKERS, ids=range(5))
def test_a_renamed_field_never_takes_its_default_in_silence(monkeypatch, codec, make):
    data = codec.encode(define(monkeypatch, make, id="", region="us")(id="1", region="eu"))
    assert codec.decode(data).region == "eu"
    define(monkeypatch, make, id="", zone="us")
    with pytest.raises(UsageError, match="had the fields id, region, and now has id, zone"):
        codec.decode(data)


@pytest.mark.parametrize("codec", [JsonCodec(), PickleCodec()], ids=repr)
def test_a_dataclass_may_gain_a_field_with_a_default(monkeypatch, codec):
    data = codec.encode(define(monkeypatch, as_dataclass, id="")("1"))
    newer = define(monkeypatch, as_dataclass, id="", zone="us")
    assert codec.decode(data) == newer("1", "us")
