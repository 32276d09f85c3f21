"""Between JSON and Python's types."""

import dataclasses
import json
import re
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from andon.failures import Reject

Decoder = Callable[[Any, str], Any]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Decimal):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(
    default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")
)


def dump(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


class _Written(float):
    """A number that remembers its digits, in case a `Decimal` is wanted."""

    digits: str


def _written(digits: str) -> _Written:
    number = _Written(digits)
    number.digits = digits
    return number


_DECODER = json.JSONDecoder(parse_float=_written)
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


def reader(kind: Any) -> Callable[[bytes], Any]:
    """Reads JSON as `kind`. What does not fit is rejected, with the path of the field at fault."""
    decode = _decoder(kind)
    return lambda text: decode(_DECODER.decode(text.decode()), "data")


def _misfit(path: str, why: str) -> Reject:
    return Reject(f"the data does not fit: {path}: {why}")


def _checked(name: str, accepted: tuple[type, ...], convert: Decoder) -> Decoder:
    def decode(value: Any, path: str) -> Any:
        if type(value) not in accepted:
            raise _misfit(path, f"expected {name}, found {dump(value).decode():.60}")
        return convert(value, path)

    return decode


def _decimal(value: Any, path: str) -> Decimal:
    try:
        return Decimal(getattr(value, "digits", value))
    except ArithmeticError:
        raise _misfit(path, f"{value!r:.60} is not a number") from None


def _lenient(kind: type) -> Decoder:
    """A number may also come as text, and a whole one with a fraction of zero."""
    exact = _decoder(kind, exact=True)

    def decode(value: Any, path: str) -> Any:
        if type(value) is str and _NUMBER.fullmatch(value):
            value = _DECODER.decode(value)
        if kind is int and type(value) is _Written and value.is_integer():
            value = int(value) if abs(value) < 2**53 else value
        return exact(value, path)

    return decode


def _decoder(kind: Any, exact: bool = False) -> Decoder:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind in (int, float) and not exact:
        return _lenient(kind)
    if kind in (Any, object):
        return lambda value, _: value
    if kind in (str, int, bool, types.NoneType):
        return _checked(kind.__name__, (kind,), lambda value, _: value)
    if kind is float:
        return _checked("a number", (int, _Written), lambda value, _: float(value))
    if kind is Decimal:
        return _checked("a number", (int, _Written, str), _decimal)
    if origin is list:
        item = _decoder(parts[0] if parts else Any, exact)
        return _checked(
            "a list",
            (list,),
            lambda items, path: [item(v, f"{path}[{n}]") for n, v in enumerate(items)],
        )
    if origin is dict:
        entry = _decoder(parts[1] if parts else Any, exact)
        return _checked(
            "an object",
            (dict,),
            lambda items, path: {k: entry(v, f"{path}.{k}") for k, v in items.items()},
        )
    if origin in (typing.Union, types.UnionType):
        # Where there is a choice, how a value is written makes it.
        exact |= len(set(parts) - {types.NoneType}) > 1
        return _either([_decoder(part, exact) for part in parts])
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _checked("an object", (dict,), _record(kind, exact))
    raise TypeError(f"JSON cannot be read as {kind}")


def _either(choices: list[Decoder]) -> Decoder:
    def decode(value: Any, path: str) -> Any:
        misfits = []
        for choice in choices:
            try:
                return choice(value, path)
            except Reject as misfit:
                misfits.append(misfit)
        raise misfits[0]

    return decode


def _record(kind: Any, exact: bool) -> Decoder:
    hints = typing.get_type_hints(kind)
    fields = [field for field in dataclasses.fields(kind) if field.init]
    decoders: dict[str, Decoder] = {}

    def decode(given: dict[str, Any], path: str) -> Any:
        values = {}
        for field in fields:
            name = field.name
            if name in given:
                # Made on first use, since a dataclass may hold its own kind.
                if name not in decoders:
                    decoders[name] = _decoder(hints[name], exact)
                values[name] = decoders[name](given[name], f"{path}.{name}")
            elif field.default is field.default_factory is dataclasses.MISSING:
                if types.NoneType not in typing.get_args(hints[name]):
                    raise _misfit(path, f"{name} is missing")
                values[name] = None
        return kind(**values)

    return decode
