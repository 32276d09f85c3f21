"""Runs a handler natively, with no host."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from andon.context import Context, Event, Level, LogLevel, Response, Rows, SqlValue
from andon.data import dump
from andon.failures import Reject
from andon.handlers import with_data


class Run(Context):
    """What a handler has done. Pass it to `deliver` as `after`, and its state and open alerts carry on."""

    def __init__(
        self,
        event: Event,
        settings: Mapping[str, Any],
        servers: Mapping[str, Callable[..., Any]],
    ) -> None:
        super().__init__(event)
        self._settings, self._servers = settings, servers
        self.state: dict[str, Any] = {}
        self.timers: dict[str, dict[str, Any]] = {}
        self.open: list[str] = []
        self.alerts: list[dict[str, Any]] = []
        self.emits: list[dict[str, Any]] = []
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
        rows: Rows = self._server("sql")(statement, *params)
        return rows

    def redis(self, server: str, *words: str | bytes | int) -> Any:
        return self._server("redis")(*words)

    def mail(self, to: Sequence[str], subject: str, text: str) -> None:
        self.mails.append({"to": list(to), "subject": subject, "text": text})

    def _server(self, name: str) -> Callable[..., Any]:
        if name not in self._servers:
            raise AssertionError(f"the handler uses {name}: pass {name}= to deliver")
        return self._servers[name]

    def _keyed(self) -> dict[str, Any]:
        if self.event.key is None:
            raise Reject("the plugin uses state, and the event has no key")
        return self.state

    def _get(self, name: str) -> bytes | None:
        return dump(self.state[name]) if name in self._keyed() else None

    def _set(self, name: str, value: bytes | None) -> None:
        if value is None:
            self._keyed().pop(name, None)
        else:
            self._keyed()[name] = json.loads(value)

    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None:
        self.timers[name] = {"seconds": delay_ms / 1000, "data": json.loads(data)}

    def _emit(
        self,
        event: int,
        key: str | None,
        meta: Mapping[str, str],
        data: bytes,
        delay_ms: int,
    ) -> None:
        self.emits.append(
            {
                "event": f"{event >> 16}:{event & 0xFFFF}",
                "key": key,
                "meta": dict(meta),
                "data": json.loads(data),
                "delay": delay_ms / 1000,
            }
        )

    def _raise(
        self, level: Level, name: str, text: str, to: list[str], data: bytes
    ) -> None:
        alert = {"level": level, "name": name, "text": text, "to": to}
        self.alerts.append({**alert, "data": json.loads(data)})
        if level != "notice" and name not in self.open:
            self.open.append(name)

    def _setting(self, name: str) -> str | None:
        value = self._settings.get(name)
        return value if value is None or isinstance(value, str) else json.dumps(value)

    def _http(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        response: Response = self._server("http")(method, url, headers, body)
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
    """Calls a handler once, and lets what it raises through.

    `http=`, `sql=` and `redis=` take functions that stand in for the servers.
    """
    event = Event(0x10001, "test", "", key, 0, 1, {}, dump(data))
    run = Run(event, settings or {}, servers)
    if after:
        run.state, run.timers = dict(after.state), dict(after.timers)
        run.open = list(after.open)
    with_data(handler)(run)
    return run
