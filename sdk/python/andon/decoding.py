"""Decodes an event's JSON into the type that its handler declares.

Many producers write a number as text ("212.5"), or a whole number with a fraction of
zero (400.0), so both are accepted. The exception is a union of several types, which is
decoded strictly: in `int | str`, the way that a value is written decides its type.
"""

import dataclasses
import json
import re
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from andon.encoding import encode_json
from andon.failures import Reject

#: Converts a parsed JSON value to one type, or raises `Reject`. The second argument is
#: the value's path, such as `data.parts[1]`, for the error.
Decoder = Callable[[Any, str], Any]

#: From 2^53 up, several integers round to the same float, so the one meant is unknown.
_EXACT_INTEGER_LIMIT = 2**53
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


class _JsonFloat(float):
    """A float that keeps its source text, so it can still become an exact `Decimal`."""

    digits: str


def _parse_float(digits: str) -> _JsonFloat:
    number = _JsonFloat(digits)
    number.digits = digits
    return number


_PARSER = json.JSONDecoder(parse_float=_parse_float)


def data_decoder(target: Any) -> Callable[[bytes], Any]:
    """Returns a function that decodes an event's data as the type `target`.

    That function rejects data that does not fit, with the path of the field at fault.
    """
    decoder = _decoder_for(target, strict=False)

    def decode(data: bytes) -> Any:
        value = _PARSER.decode(data.decode())
        return decoder(value, "data")

    return decode


def _decoder_for(target: Any, *, strict: bool) -> Decoder:
    if target in (Any, object):
        return _decode_any
    if target in (int, float) and not strict:
        return _lenient_number_decoder(target)
    if target in (str, int, bool, types.NoneType):
        return _scalar_decoder(target)
    if target is float:
        return _decode_float
    if target is Decimal:
        return _decode_decimal

    origin = typing.get_origin(target) or target
    arguments = typing.get_args(target)
    if origin is list:
        item_type = arguments[0] if arguments else Any
        return _list_decoder(item_type, strict=strict)
    if origin is dict:
        value_type = arguments[1] if arguments else Any
        return _dict_decoder(value_type, strict=strict)
    if origin in (typing.Union, types.UnionType):
        return _union_decoder(arguments, strict=strict)
    if isinstance(target, type) and dataclasses.is_dataclass(target):
        return _dataclass_decoder(target, strict=strict)
    raise TypeError(f"JSON cannot be read as {target}")


def _rejection(path: str, reason: str) -> Reject:
    return Reject(f"the data does not fit: {path}: {reason}")


def _type_mismatch(path: str, expected: str, value: Any) -> Reject:
    found = encode_json(value).decode()
    return _rejection(path, f"expected {expected}, found {found:.60}")


def _decode_any(value: Any, path: str) -> Any:
    return value


def _decode_float(value: Any, path: str) -> float:
    if type(value) not in (int, _JsonFloat):
        raise _type_mismatch(path, "a number", value)
    return float(value)


def _decode_decimal(value: Any, path: str) -> Decimal:
    if type(value) not in (int, _JsonFloat, str):
        raise _type_mismatch(path, "a number", value)
    digits = value.digits if type(value) is _JsonFloat else value
    try:
        return Decimal(digits)
    except ArithmeticError:
        raise _rejection(path, f"{value!r:.60} is not a number") from None


def _scalar_decoder(target: type) -> Decoder:
    def decode(value: Any, path: str) -> Any:
        # `isinstance` would accept `true` as an int, since bool is a subclass of int.
        if type(value) is not target:
            raise _type_mismatch(path, target.__name__, value)
        return value

    return decode


def _lenient_number_decoder(target: type) -> Decoder:
    strict_decoder = _decoder_for(target, strict=True)

    def decode(value: Any, path: str) -> Any:
        if type(value) is str and _JSON_NUMBER.fullmatch(value):
            value = _PARSER.decode(value)
        if target is int and type(value) is _JsonFloat and _is_exact_integer(value):
            value = int(value)
        return strict_decoder(value, path)

    return decode


def _is_exact_integer(number: float) -> bool:
    return number.is_integer() and abs(number) < _EXACT_INTEGER_LIMIT


def _list_decoder(item_type: Any, *, strict: bool) -> Decoder:
    decode_item = _decoder_for(item_type, strict=strict)

    def decode(value: Any, path: str) -> list[Any]:
        if type(value) is not list:
            raise _type_mismatch(path, "a list", value)
        return [
            decode_item(item, f"{path}[{index}]") for index, item in enumerate(value)
        ]

    return decode


def _dict_decoder(value_type: Any, *, strict: bool) -> Decoder:
    decode_item = _decoder_for(value_type, strict=strict)

    def decode(value: Any, path: str) -> dict[str, Any]:
        if type(value) is not dict:
            raise _type_mismatch(path, "an object", value)
        return {key: decode_item(item, f"{path}.{key}") for key, item in value.items()}

    return decode


def _union_decoder(members: tuple[Any, ...], *, strict: bool) -> Decoder:
    """Decodes as the first member that fits, or else gives the first member's error."""
    # `T | None` only makes `T` optional. It is no choice of types, so it stays lenient.
    is_choice = len(set(members) - {types.NoneType}) > 1
    decoders = [_decoder_for(member, strict=strict or is_choice) for member in members]

    def decode(value: Any, path: str) -> Any:
        rejections = []
        for decoder in decoders:
            try:
                return decoder(value, path)
            except Reject as rejection:
                rejections.append(rejection)
        raise rejections[0]

    return decode


def _dataclass_decoder(target: Any, *, strict: bool) -> Decoder:
    """Ignores unknown fields. A missing one gets its default, or `None` if it may."""
    field_types = typing.get_type_hints(target)
    fields = [field for field in dataclasses.fields(target) if field.init]
    # Each is built on first use. A dataclass may contain itself, as a tree's node does,
    # and building them all here would then recurse for ever.
    decoders: dict[str, Decoder] = {}

    def decode(value: Any, path: str) -> Any:
        if type(value) is not dict:
            raise _type_mismatch(path, "an object", value)
        arguments = {}
        for field in fields:
            name = field.name
            if name in value:
                if name not in decoders:
                    decoders[name] = _decoder_for(field_types[name], strict=strict)
                arguments[name] = decoders[name](value[name], f"{path}.{name}")
            elif not _has_default(field):
                if types.NoneType not in typing.get_args(field_types[name]):
                    raise _rejection(path, f"{name} is missing")
                arguments[name] = None
        return target(**arguments)

    return decode


def _has_default(field: dataclasses.Field[Any]) -> bool:
    has_value = field.default is not dataclasses.MISSING
    has_factory = field.default_factory is not dataclasses.MISSING
    return has_value or has_factory
