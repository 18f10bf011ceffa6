"""The protocol's page says what the code does: its test vector, fields, types and lists of names."""

import re
from pathlib import Path
from typing import get_args

import pytest
from msgspec import NODEFAULT
from msgspec import inspect as types

from tests.support import wire
from topicbus_protocol import capabilities, codec, handshake, items, messages
from topicbus_protocol.errors import RefusalReason

PAGE = (Path(__file__).parents[2] / "docs/reference/protocol.md").read_text()

KINDS = {
    codec.kind_of(kind): kind
    for union in (messages.BusMessage, items.Delivery, items.Report)
    for kind in get_args(union)
}
MAPS = {
    "birth": items.BirthIdentity,
    "position": messages.JournalPosition,
    "file": items.PromptFile,
    "option": items.Option,
    "step": messages.ProgressStep,
    "blocker": items.Blocker,
    "spent": items.Spent,
    "git_facts": items.GitFacts,
    "settings": items.SettingsInForce,
    "offer": items.GitOffer,
    "card_button": items.CardButton,
    "race_worktree": items.RaceWorktree,
    "race_changes": items.RaceChanges,
    "topic": messages.CleanupEntry,
    "event": messages.Event,
    "message": messages.TerminalNotice,
    "button": messages.NoticeButton,
    "sighting": messages.TapLine,
    "assignment": messages.Assignment,
    "repository": messages.ListedRepository,
}
STRUCTS = KINDS | MAPS
# The page's names for types. The limits are spelt out, so that a change in the code fails here.
NAMED_TYPES = [
    ("string", types.StrType()),
    ("bytes", types.BytesType()),
    ("bool", types.BoolType()),
    ("int", types.IntType()),
    ("float", types.FloatType()),
    ("count", types.IntType(ge=0, le=2**63 - 1)),
    ("pid", types.IntType(ge=1, lt=2**31)),
    ("id", types.StrType(pattern=r"\A[A-Za-z0-9_-]{1,40}\Z")),
    ("line", types.StrType(max_length=4096)),
    ("name", types.StrType(max_length=100, pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")),
    ("key", types.BytesType(min_length=32, max_length=32)),
    ("item", types.RawType()),
    ("nil", types.NoneType()),
    ("any", types.AnyType()),
]


def rows_with(column):
    """Yields the names in the first cell, and the cell in this column, from every table that has it."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", PAGE):
        header, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines())
        for row in rows if column in header else ():
            for name in re.findall(r"`(.+?)`", row[0]):
                yield name, row[header.index(column)]


def describe(info):
    """Writes a type as the page does."""
    for name, named in NAMED_TYPES:
        if info == named:
            return name
    match info:
        case types.StructType():
            return {struct: name for name, struct in STRUCTS.items()}[info.cls]
        case types.UnionType():
            return " or ".join(map(describe, info.types))
        case types.CollectionType():
            return f"[{describe(info.item_type)}]{bounds(info.min_length, info.max_length)}"
        case types.DictType():
            return f"{{{describe(info.key_type)}: {describe(info.value_type)}}}"
        case types.StrType(pattern=None):
            return f"string{bounds(info.min_length, info.max_length)}"
        case types.FloatType():
            return f"float{bounds(info.ge, info.le)}"
        case types.EnumType():
            return "string"
    raise AssertionError(f"The page has no name for {info}")


def bounds(least, most):
    return "" if most is None else f" ({least or 0:,.0f} to {most:,.0f})"


def describe_field(field):
    if field.required:
        return f"`{field.encode_name}` {describe(field.type)}"
    default = f" = {str(field.default).lower()}" if field.default and field.default is not NODEFAULT else ""
    return f"`{field.encode_name}`? {describe(field.type).removesuffix(' or nil')}{default}"


def test_every_kind_and_map_has_one_row():
    assert sorted(name for name, _ in rows_with("Fields")) == sorted([*KINDS, *MAPS])


@pytest.mark.parametrize("name", STRUCTS)
def test_its_row_has_every_field_with_its_type(name):
    fields = types.type_info(STRUCTS[name]).fields

    assert dict(rows_with("Fields"))[name] == ", ".join(map(describe_field, fields))


def test_every_refusal_capability_and_outcome_is_listed():
    assert {name for name, _ in rows_with("Cause")} == set(RefusalReason)
    assert {name for name, _ in rows_with("Deliveries")} == capabilities.SUPPORTED
    assert [each for each in (*items.TurnOutcome, *items.BlockerKind) if f"`{each}`" not in PAGE] == []


@pytest.fixture
def vector():
    block = PAGE.partition("### Test vector")[2].split("```")[1].removeprefix("text")
    entries = re.findall(r"(?m)^(\w+(?: key)?)((?: +[0-9a-f]+\n)+)", block)
    return {name: [*map(bytes.fromhex, frames.split())] for name, frames in entries}


def test_the_code_makes_and_accepts_the_vector_byte_for_byte(vector, monkeypatch):
    [key], hello, challenge = vector["bus key"], vector["hello"], vector["challenge"]
    nonces = iter([hello[2], challenge[2]])
    monkeypatch.setattr(handshake.secrets, "token_bytes", lambda _: next(nonces))

    assert handshake.hello(key) == hello
    made, leader = handshake.accept(key, hello, epoch=7)
    assert made == challenge
    peer = handshake.finish(key, hello, challenge)
    assert peer.seal(b"\x81\xa4kind\xa4ping") == vector["envelope"]
    header, body = leader.open(vector["envelope"])
    assert (header, codec.MESSAGES.decode(body)) == ((7, 0, 1), messages.Ping())


def test_the_vector_s_keys_follow_from_its_nonces(vector):
    salt = vector["hello"][2] + vector["challenge"][2]

    keys = wire.hkdf(vector["bus key"][0], salt, b"topicbus keys")

    assert list(keys) == vector["to_leader"] + vector["to_client"]
