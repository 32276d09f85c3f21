"""Runs a handler in an ordinary Python test, with no host and no WebAssembly."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from andon.context import Context, Event, Level, LogLevel, Response, Rows, SqlValue
from andon.encoding import encode_json
from andon.event_ids import format_event_id, parse_event_id
from andon.failures import Reject
from andon.handlers import with_decoding


class Run(Context):
    """A `Context` that records what a handler does, for a test to assert on."""

    def __init__(
        self,
        event: Event,
        settings: Mapping[str, Any],
        servers: Mapping[str, Callable[..., Any]],
    ) -> None:
        super().__init__(event)
        self._settings = settings
        self._stand_ins = servers
        #: The state's values, by name.
        self.state: dict[str, Any] = {}
        #: The timers that are set, by name. Each has `seconds` and `data`.
        self.timers: dict[str, dict[str, Any]] = {}
        #: The names of the open alerts.
        self.open: list[str] = []
        #: The alerts that this call raised: `level`, `name`, `text`, `to` and `data`.
        self.alerts: list[dict[str, Any]] = []
        #: The events that this call emitted: `event`, `key`, `meta`, `data`, `delay`.
        self.emits: list[dict[str, Any]] = []
        #: The mail that this call sent: `to`, `subject` and `text`.
        self.mails: list[dict[str, Any]] = []
        self.logs: list[str] = []

    def cancel_timer(self, name: str) -> None:
        self.timers.pop(name, None)

    def clear(self, name: str, by: str | None = None) -> None:
        self.open = [other for other in self.open if other != name]

    def is_open(self, name: str) -> bool:
        return name in self.open

    def log(self, message: str, level: LogLevel = "info") -> None:
        self.logs.append(message)

    def sql(self, database: str, statement: str, *params: SqlValue) -> Rows:
        rows: Rows = self._stand_in("sql")(statement, *params)
        return rows

    def redis(self, server: str, *words: str | bytes | int) -> Any:
        return self._stand_in("redis")(*words)

    def mail(self, to: Sequence[str], subject: str, text: str) -> None:
        self.mails.append({"to": list(to), "subject": subject, "text": text})

    def _stand_in(self, name: str) -> Callable[..., Any]:
        if name not in self._stand_ins:
            raise AssertionError(f"the handler uses {name}: pass {name}= to deliver")
        return self._stand_ins[name]

    def _require_key(self) -> None:
        if self.event.key is None:
            raise Reject("the plugin uses state, and the event has no key")

    def _get(self, name: str) -> bytes | None:
        self._require_key()
        return encode_json(self.state[name]) if name in self.state else None

    def _set(self, name: str, value: bytes) -> None:
        self._require_key()
        self.state[name] = json.loads(value)

    def _delete(self, name: str) -> None:
        self._require_key()
        self.state.pop(name, None)

    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None:
        self.timers[name] = {"seconds": delay_ms / 1000, "data": json.loads(data)}

    def _emit(
        self,
        event_id: int,
        key: str | None,
        meta: Mapping[str, str],
        data: bytes,
        delay_ms: int,
    ) -> None:
        self.emits.append(
            {
                "event": format_event_id(event_id),
                "key": key,
                "meta": dict(meta),
                "data": json.loads(data),
                "delay": delay_ms / 1000,
            }
        )

    def _raise(
        self, level: Level, name: str, text: str, to: list[str], data: bytes
    ) -> None:
        self.alerts.append(
            {
                "level": level,
                "name": name,
                "text": text,
                "to": to,
                "data": json.loads(data),
            }
        )
        if level != "notice" and name not in self.open:
            self.open.append(name)

    def _setting(self, name: str) -> str | None:
        value = self._settings.get(name)
        # The host passes a string setting without quotes, and any other as JSON.
        if value is None or isinstance(value, str):
            return value
        return json.dumps(value)

    def _http(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        response: Response = self._stand_in("http")(method, url, headers, body)
        return response


def deliver(
    handler: Callable[[Any, Context], None],
    key: str | None,
    data: Any,
    *,
    settings: Mapping[str, Any] | None = None,
    after: Run | None = None,
    **servers: Callable[..., Any],
) -> Run:
    """Calls a handler once, and returns what it did. Its exceptions are not caught.

    `after` is an earlier run, whose state, timers and open alerts this one starts from.

    The remaining arguments are functions that stand in for servers:
    `http(method, url, headers, body)` returns a `Response`, `sql(statement, *params)`
    returns `Rows`, and `redis(*words)` returns the reply.
    """
    event = Event(
        event_id=parse_event_id("1:1"),
        uid="test",
        tenant="",
        key=key,
        time_ms=0,
        attempt=1,
        meta={},
        data=encode_json(data),
    )
    run = Run(event, settings or {}, servers)
    if after:
        run.state = dict(after.state)
        run.timers = dict(after.timers)
        run.open = list(after.open)
    with_decoding(handler)(run)
    return run
