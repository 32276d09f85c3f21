"""What a handler knows about its event, and all that it can do."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from andon.encoding import encode_json
from andon.event_ids import parse_event_id
from andon.failures import Retry

Level = Literal["notice", "warning", "alarm"]
LogLevel = Literal["debug", "info", "warn", "error"]
SqlValue = (
    None | bool | int | float | Decimal | str | bytes | dict[str, Any] | list[Any]
)


@dataclass
class Event:
    """The event that is being handled."""

    #: The module in the high 16 bits, and the event within it in the low 16 bits.
    event_id: int
    #: The same on every delivery of this event, so it can serve as an idempotency key.
    uid: str
    #: Empty if the producer named none.
    tenant: str
    #: The business object that the event is about, such as an order or a machine.
    key: str | None
    #: The producer's time, or else arrival, in milliseconds since the Unix epoch.
    time_ms: int
    #: The number of this attempt, starting from 1.
    attempt: int
    #: The envelope's other fields, such as `traceparent`.
    meta: dict[str, str]
    #: The JSON data exactly as it was sent.
    data: bytes


@dataclass
class Response:
    """The response to an HTTP request."""

    status: int
    body: bytes = b""
    #: The names are in lower case.
    headers: dict[str, str] = field(default_factory=dict)

    def success(self) -> "Response":
        """Returns the response if its status is 2xx, and otherwise raises `Retry`."""
        if not 200 <= self.status < 300:
            raise Retry(f"the server answered {self.status}")
        return self

    def json(self) -> Any:
        """Parses the body as JSON."""
        return json.loads(self.body)


@dataclass
class Rows:
    """The result of an SQL statement."""

    #: Each row, with its values by column name.
    rows: list[dict[str, Any]] = field(default_factory=list)
    #: How many rows an INSERT, UPDATE or DELETE matched.
    affected: int = 0


class Context(ABC):
    """A handler's access to its event and to the host.

    State, timers, emitted events and alerts belong to the event's tenant and key.
    Changes to them are committed only if the handler succeeds. Using state on an event
    without a key rejects the event.
    """

    def __init__(self, event: Event) -> None:
        self.event = event

    def get(self, name: str, default: Any = None) -> Any:
        """Reads a state value, or returns `default` if there is none of that name."""
        value = self._get(name)
        return default if value is None else json.loads(value)

    def set(self, name: str, value: Any) -> None:
        """Stores a state value as JSON, replacing any value of that name."""
        self._set(name, encode_json(value))

    def delete(self, name: str) -> None:
        """Removes a state value, if there is one of that name."""
        self._delete(name)

    def set_timer(self, name: str, seconds: float, data: Any = None) -> None:
        """Schedules a call of the `on_timer(name)` handler, with `data`.

        If this key already has a timer of that name, it is replaced.
        """
        self._set_timer(name, round(seconds * 1000), encode_json(data))

    def emit(
        self,
        event: str,
        data: Any = None,
        *,
        key: str | None = None,
        meta: Mapping[str, str] | None = None,
        delay: float = 0,
    ) -> None:
        """Emits an event such as "2:1" in this event's tenant, after `delay` seconds.

        It has this event's key unless `key` is given. Pass `key=""` for no key.
        """
        if key is None:
            key = self.event.key
        elif not key:
            key = None
        event_id = parse_event_id(event)
        delay_ms = round(delay * 1000)
        self._emit(event_id, key, meta or {}, encode_json(data), delay_ms)

    def notice(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Raises a notice, which is reported once and needs no clearing.

        `to` names the people or groups to tell, in place of each channel's default.
        `data` has details for a channel's template, and for an alert's recheck.
        """
        self._raise("notice", name, text, list(to), encode_json(data))

    def warning(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Raises a warning, which stays open until it is cleared. See `notice`."""
        self._raise("warning", name, text, list(to), encode_json(data))

    def alarm(
        self, name: str, text: str, *, to: Sequence[str] = (), data: Any = None
    ) -> None:
        """Raises an alarm, which stays open until it is cleared. See `notice`."""
        self._raise("alarm", name, text, list(to), encode_json(data))

    def setting(self, name: str, default: Any = None) -> Any:
        """Reads one of this plugin's settings, or returns `default` if it is not set.

        If `default` is given and is not a string, the setting is parsed as JSON.
        """
        text = self._setting(name)
        if text is None:
            return default
        if default is None or isinstance(default, str):
            return text
        try:
            return json.loads(text)
        except ValueError:
            # The parser's error holds the text, which may be a secret.
            expected = type(default).__name__
            reason = f"it is not JSON, and its default is of type {expected}"
            raise Retry(f'the setting "{name}" does not fit: {reason}') from None

    def http(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        json: Any = None,
    ) -> Response:
        """Sends a request and returns the response, whatever its status.

        Raises `Retry` if no response comes, or if the origin is not in `allow_http`.
        The request is sent again if the event is retried.
        """
        request_headers = {
            name.lower(): value for name, value in (headers or {}).items()
        }
        if json is not None:
            request_headers.setdefault("content-type", "application/json")
            body = encode_json(json)
        return self._http(method, url, request_headers, body)

    @abstractmethod
    def cancel_timer(self, name: str) -> None:
        """Cancels a timer, even one that is already due but not yet handled."""

    @abstractmethod
    def clear(self, name: str, by: str | None = None) -> None:
        """Clears an alert, if it is open. `by` names the person who cleared it."""

    @abstractmethod
    def is_open(self, name: str) -> bool:
        """Returns whether this key has an open alert of that name."""

    @abstractmethod
    def log(self, message: str, level: LogLevel = "info") -> None:
        """Writes a line to the host's log. It is kept even if the handler fails."""

    @abstractmethod
    def sql(self, database: str, statement: str, *params: SqlValue) -> Rows:
        """Runs a statement, in which each `?` stands for a parameter.

        A handler's statements on one database are one transaction, which is committed
        only if the handler succeeds.
        """

    @abstractmethod
    def redis(self, server: str, *words: str | bytes | int) -> Any:
        """Runs one command at once, such as `cx.redis("cache", "DEL", "profile:7")`.

        Returns None, an int, bytes, or a list of bytes and None.
        """

    @abstractmethod
    def mail(self, to: Sequence[str], subject: str, text: str) -> None:
        """Sends a plain-text mail at once, and again if the event is retried."""

    # The methods below take their arguments already encoded. `HostContext` passes them
    # to the host, and the test kit's `Run` records them.

    @abstractmethod
    def _get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _set(self, name: str, value: bytes) -> None: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None: ...

    @abstractmethod
    def _emit(
        self,
        event_id: int,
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
