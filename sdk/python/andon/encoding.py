"""Encodes Python values as JSON."""

import dataclasses
import json
from decimal import Decimal
from typing import Any


def _to_serializable(value: Any) -> Any:
    """Converts the types that the `json` module cannot write by itself."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Decimal):
        # As a string it keeps every digit, where a float would round.
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(
    default=_to_serializable, allow_nan=False, ensure_ascii=False, separators=(",", ":")
)


def encode_json(value: Any) -> bytes:
    """Returns compact JSON in UTF-8. The value may hold dataclasses and decimals."""
    return _ENCODER.encode(value).encode()
