"""What a handler knows about its event, and all that it can do."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from andon.data import dump
from andon.failures import Retry

Level = Literal["notice", "warning", "alarm"]
LogLevel = Literal["debug", "info", "warn", "error"]
SqlValue = (
    None | bool | int | float | Decimal | str | bytes | dict[str, Any] | list[Any]
)


def event_id(text: str) -> int:
    """From "1:2", for module 1 and event 2."""
    module, event = map(int, text.split(":"))
    if not (0 <= module <= 0xFFFF and 0 <= event <= 0xFFFF):
        raise ValueError(f"{text} is out of range: each half has 16 bits")
    return module << 16 | event


@dataclass
class Event:
    event_id: int
    #: The same on every delivery of this event: use it as an idempotency key.
    uid: str
    tenant: str
    key: str | None
    time_ms: int
    #: 1 on the first call.
    attempt: int
    meta: dict[str, str]
    #: JSON, byte for byte as it was sent.
    data: bytes


@dataclass
class Response:
    status: int
    body: bytes = b""
    #: With their names in lower case.
    headers: dict[str, str] = field(default_factory=dict)

    def success(self) -> "Response":
        """Asks for a retry unless the status is 2xx."""
        if not 200 <= self.status < 300:
            raise Retry(f"the server answered {self.status}")
        return self

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Rows:
    rows: list[dict[str, Any]] = field(default_factory=list)
    #: The rows that an INSERT, UPDATE or DELETE matched.
    affected: int = 0


class Context(ABC):
    """State, timers, emits and alerts belong to the event's tenant and key,
    and are kept only if the handler succeeds."""

    def __init__(self, event: Event) -> None:
        self.event = event

    def get(self, name: str, default: Any = None) -> Any:
        value = self._get(name)
        return default if value is None else json.loads(value)

    def set(self, name: str, value: Any) -> None:
        self._set(name, dump(value))

    def delete(self, name: str) -> None:
        self._set(name, None)

    def set_timer(self, name: str, seconds: float, data: Any = None) -> None:
        """Calls the `on_timer(name)` handler later. Replaces a timer of that name."""
        self._set_timer(name, round(seconds * 1000), dump(data))

    def emit(
        self,
        event: str,
        data: Any = None,
        *,
        key: str | None = None,
        meta: Mapping[str, str] | None = None,
        delay: float = 0,
    ) -> None:
        """Emits an event such as "2:1". It has this event's key unless one is given; "" is none."""
        key = self.event.key if key is None else key or None
        self._emit(event_id(event), key, meta or {}, dump(data), round(delay * 1000))

    def notice(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Said once."""
        self._raise("notice", name, text, list(to), dump(data))

    def warning(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Open until cleared."""
        self._raise("warning", name, text, list(to), dump(data))

    def alarm(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Open until cleared."""
        self._raise("alarm", name, text, list(to), dump(data))

    def setting(self, name: str, default: Any = None) -> Any:
        """Read as JSON if `default` is given and is not a string."""
        text = self._setting(name)
        if text is None:
            return default
        if default is None or isinstance(default, str):
            return text
        try:
            return json.loads(text)
        except ValueError:
            # The parser's error holds the text, which may be a secret.
            why = f"it is not JSON, and its default is of type {type(default).__name__}"
            raise Retry(f'the setting "{name}" does not fit: {why}') from None

    def http(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        json: Any = None,
    ) -> Response:
        """Returns any answer. No answer, or an origin that is not allowed, asks for a retry."""
        named = {name.lower(): value for name, value in (headers or {}).items()}
        if json is not None:
            named.setdefault("content-type", "application/json")
            body = dump(json)
        return self._http(method, url, named, body)

    @abstractmethod
    def cancel_timer(self, name: str) -> None:
        """Also stops a timer that is due but not yet handled."""

    @abstractmethod
    def clear(self, name: str, by: str | None = None) -> None:
        """Does nothing if no such alert is open."""

    @abstractmethod
    def is_open(self, name: str) -> bool: ...

    @abstractmethod
    def log(self, message: str, level: LogLevel = "info") -> None: ...

    @abstractmethod
    def sql(self, database: str, statement: str, *params: SqlValue) -> Rows:
        """Each `?` stands for a parameter. A call's statements are one transaction."""

    @abstractmethod
    def redis(self, server: str, *words: str | bytes | int) -> Any:
        """Returns None, an int, bytes, or a list of bytes and None."""

    @abstractmethod
    def mail(self, to: Sequence[str], subject: str, text: str) -> None: ...

    @abstractmethod
    def _get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _set(self, name: str, value: bytes | None) -> None: ...

    @abstractmethod
    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None: ...

    @abstractmethod
    def _emit(
        self,
        event: int,
        key: str | None,
        meta: Mapping[str, str],
        data: bytes,
        delay_ms: int,
    ) -> None: ...

    @abstractmethod
    def _raise(
        self, level: Level, name: str, text: str, to: list[str], data: bytes
    ) -> None: ...

    @abstractmethod
    def _setting(self, name: str) -> str | None: ...

    @abstractmethod
    def _http(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response: ...
