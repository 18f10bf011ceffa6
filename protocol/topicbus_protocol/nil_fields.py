"""Rewrites an encoded message or item as if its optional fields that are nil had been left out."""

import functools

from msgspec import Raw, Struct, ValidationError, inspect, msgpack

_NIL = Raw(b"\xc0")

_type_info = functools.cache(inspect.type_info)


def without_nil_fields(data: bytes | Raw, struct: type[Struct]) -> Raw:
    """Drops those fields at any depth. Every other value keeps its bytes, a batch's items included."""
    return _rewrite(Raw(data), _type_info(struct))


def _rewrite(value: Raw, expected: inspect.Type) -> Raw:
    try:
        match expected:
            case inspect.StructType():
                return _rewrite_struct(value, expected)
            case inspect.CollectionType(item_type=inspect.StructType() as item_type):
                items = msgpack.decode(value, type=list[Raw])
                return Raw(msgpack.encode([_rewrite(item, item_type) for item in items]))
            case inspect.UnionType():
                return functools.reduce(_rewrite, expected.types, value)
            case _:
                return value
    except ValidationError:
        return value  # It has another shape. If that is a fault, the decoder's error says where it is.


def _rewrite_struct(value: Raw, expected: inspect.StructType) -> Raw:
    given = msgpack.decode(value, type=dict[str, Raw])
    for field in expected.fields:
        name = field.encode_name
        if not field.required and given.get(name) == _NIL:
            del given[name]
        elif name in given:
            given[name] = _rewrite(given[name], field.type)
    return Raw(msgpack.encode(given))
