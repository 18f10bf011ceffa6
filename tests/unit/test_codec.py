"""Every message and item: its pinned tag, its round trip, and what bad bytes do to its decoder."""

import ast
import functools
import inspect
import operator
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect as types

from topicbus_protocol import codec, items, messages
from topicbus_protocol.errors import ProtocolError

DECODERS = {
    **dict.fromkeys(get_args(messages.BusMessage), codec.MESSAGES),
    **dict.fromkeys(get_args(items.Delivery), codec.DELIVERIES),
    **dict.fromkeys(get_args(items.Report), codec.REPORTS),
}
BASES = {messages.BaseMessage, messages.Batch, items.StreamItem}  # Never sent themselves.

plain_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def values_of(info):
    """Builds a strategy for the valid values of a type that msgspec describes."""
    match info:
        case types.StructType():
            return st.builds(info.cls, **{field.name: values_of(field.type) for field in info.fields})
        case types.UnionType():
            return st.one_of(*map(values_of, info.types))
        case types.ListType() | types.VarTupleType() | types.FrozenSetType():
            container = {types.ListType: list, types.VarTupleType: tuple}.get(type(info), frozenset)
            return st.lists(values_of(info.item_type), min_size=info.min_length or 0, max_size=3).map(
                container
            )
        case types.DictType():
            return st.dictionaries(values_of(info.key_type), values_of(info.value_type), max_size=3)
        case types.StrType():
            return st.text("abcXYZ019_-", min_size=1, max_size=40) if info.pattern else st.text(max_size=40)
        case types.BytesType():
            return st.binary(min_size=info.min_length or 0, max_size=info.max_length)
        case types.IntType():
            return st.integers(-(2**63) if info.ge is None else info.ge, (info.lt or 2**63) - 1)
        case types.FloatType():
            return st.floats(info.ge, info.le, allow_nan=False)
        case types.BoolType():
            return st.booleans()
        case types.EnumType():
            return st.sampled_from(info.cls)
        case types.RawType():
            return plain_values.map(msgspec.msgpack.encode).map(msgspec.Raw)
        case types.NoneType() | types.AnyType():
            return st.none()
        case _:
            raise AssertionError(f"Add a strategy for {info}")


STRATEGIES = {kind: values_of(types.type_info(kind)) for kind in DECODERS}
any_value = st.one_of(*STRATEGIES.values())


def subclasses(base):
    return {base}.union(*map(subclasses, base.__subclasses__()))


def pinned_tag(kind):
    """Reads the literal `tag=` of a class's own definition. At run time, a default tag looks the same."""
    definition = ast.parse(inspect.getsource(kind)).body[0]
    tags = [keyword.value for keyword in definition.keywords if keyword.arg == "tag"]
    return tags[0].value if tags and isinstance(tags[0], ast.Constant) else None


def test_every_message_and_item_pins_its_own_tag_and_can_be_decoded():
    kinds = (subclasses(messages.BaseMessage) | subclasses(items.StreamItem)) - BASES

    assert [kind.__name__ for kind in kinds if pinned_tag(kind) != codec.kind_of(kind)] == []
    assert kinds == DECODERS.keys()


def test_every_message_and_item_has_a_docstring():
    assert [kind.__name__ for kind in DECODERS if not kind.__doc__] == []


@pytest.mark.parametrize("kind", DECODERS, ids=codec.kind_of)
@settings(max_examples=5)
@given(st.data())
def test_every_kind_survives_the_codec(kind, data):
    value = data.draw(STRATEGIES[kind])
    assert DECODERS[kind].decode(codec.encode(value)) == value


@given(any_value, plain_values)
def test_unknown_fields_are_ignored(value, extra):
    fields = msgspec.msgpack.decode(codec.encode(value), type=dict[str, msgspec.Raw])
    extended = msgspec.msgpack.encode(fields | {"from_the_future": extra})
    assert DECODERS[type(value)].decode(extended) == value


def field_paths(info, value, path=()):
    """Yields the path to each field of a decoded value, at any depth, with msgspec's description of it."""
    if isinstance(info, types.UnionType):
        for member in info.types:
            yield from field_paths(member, value, path)
    elif isinstance(info, types.CollectionType):
        for index, item in enumerate(value):
            yield from field_paths(info.item_type, item, (*path, index))
    elif isinstance(info, types.StructType) and value is not None:
        for field in info.fields:
            yield (*path, field.encode_name), field
            if field.encode_name in value:
                yield from field_paths(field.type, value[field.encode_name], (*path, field.encode_name))


def nil_and_absent(body, path):
    """Two copies of a body: with nil at this path, and with nothing there."""
    copies = [msgspec.msgpack.decode(body) for _ in range(2)]
    nil, absent = (functools.reduce(operator.getitem, path[:-1], copy) for copy in copies)
    nil[path[-1]] = None
    absent.pop(path[-1], None)
    return map(msgspec.msgpack.encode, copies)


@pytest.mark.parametrize("kind", DECODERS, ids=codec.kind_of)
@settings(max_examples=5)
@given(st.data())
def test_nil_means_left_out_for_an_optional_field_and_for_no_other(kind, data):
    decode, body = DECODERS[kind].decode, codec.encode(data.draw(STRATEGIES[kind]))
    for path, field in field_paths(types.type_info(kind), msgspec.msgpack.decode(body)):
        nil, absent = nil_and_absent(body, path)
        if not field.required:
            assert decode(nil) == decode(absent)
            continue
        is_nullable = getattr(field.type, "includes_none", False)
        for candidate in [absent] if is_nullable else [absent, nil]:
            with pytest.raises(ProtocolError, match=f"malformed.*{path[-1]}"):
                decode(candidate)


@pytest.mark.parametrize(
    ("decoder", "fields", "expected"),
    [
        (
            codec.REPORTS,
            {
                "kind": "released",
                "move_id": None,
                "prompts": [{"kind": "prompt", "id": "p", "text": "", "files": None}],
                "last": None,
            },
            items.PromptsReleased(None, (items.Prompt("p", ""),), last=True),
        ),
        (
            codec.REPORTS,
            {
                "kind": "ended",
                "prompt_id": "p",
                "outcome": "failed",
                "blocker": {"kind": "billing", "resets_at": None},
            },
            items.Ended("p", items.TurnOutcome.FAILED, blocker=items.Blocker("billing")),
        ),
        (
            codec.MESSAGES,
            {"kind": "progress", "prompt_id": "p", "tools": [{"title": "t", "status": None}], "plan": None},
            messages.Progress("p", tools=(messages.ProgressStep("t"),)),
        ),
    ],
    ids=["beside a required nil", "in a map", "in a list"],
)
def test_nil_is_accepted_at_any_depth(decoder, fields, expected):
    assert decoder.decode(msgspec.Raw(msgspec.msgpack.encode(fields))) == expected


@pytest.mark.parametrize(
    ("fault", "place"), [({"tools": [None]}, "$.tools[0]"), ({"plan": 7}, "$.plan"), ({"text": 7}, "$.text")]
)
def test_a_refusal_names_the_real_fault_and_not_a_nil_beside_it(fault, place):
    fields = {"kind": "progress", "prompt_id": "p", "text": None, "tools": None} | fault
    with pytest.raises(ProtocolError) as caught:
        codec.MESSAGES.decode(msgspec.msgpack.encode(fields))
    assert caught.value.detail.endswith(f"at `{place}`")


@given(any_value, st.binary(), st.data())
def test_arbitrary_and_mangled_bytes_decode_or_are_refused(value, noise, data):
    body = codec.encode(value)
    at = data.draw(st.integers(0, len(body)))
    fields = msgspec.msgpack.decode(body)
    retyped = fields | {data.draw(st.sampled_from(sorted(fields))): data.draw(plain_values)}
    decoder = DECODERS[type(value)]
    for candidate in (noise, body[:at] + noise + body[at + 1 :], body[:at], msgspec.msgpack.encode(retyped)):
        try:
            assert codec.kind_of(decoder.decode(candidate)) in decoder.kinds
        except ProtocolError as error:
            assert error.reason in ("malformed", "unknown-kind")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"\x82\xa4kind\xa4ping\xa1x" + b"\x91" * 200_000 + b"\xc0", "malformed"),
        (msgspec.msgpack.encode({"kind": "dance"}), "unknown-kind"),
    ],
    ids=["deep", "unknown"],
)
def test_deep_nesting_and_unknown_kinds_are_refused(body, reason):
    with pytest.raises(ProtocolError) as caught:
        codec.MESSAGES.decode(body)
    assert caught.value.reason == reason
