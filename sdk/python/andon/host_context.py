"""The `Context` that a handler gets in the host, which calls the host's functions."""

import json
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import alerts, bus, host, http, mail, redis, sql, state, timers

from andon.context import Context, Level, LogLevel, Response, Rows, SqlValue
from andon.encoding import encode_json
from andon.failures import Reject, Retry

T = TypeVar("T")


def _call_host(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a host function that can fail, and raises its error as a handler's failure.

    A permanent refusal becomes `Reject`, and any other error becomes `Retry`.
    """
    try:
        return function(*arguments)
    except Err as wrapper:
        error = wrapper.value
    if isinstance(error, sql.Error_Refused | mail.Error_Refused):
        raise Reject(error.value)
    raise Retry(error.value)


def _to_redis(word: str | bytes | int) -> bytes:
    return word if isinstance(word, bytes) else str(word).encode()


def _to_sql(value: SqlValue) -> sql.Value:
    match value:
        case None:
            return sql.Value_Null()
        case bool():
            return sql.Value_Boolean(value)
        case int() if value.bit_length() < 64:
            return sql.Value_Integer(value)
        case int() | Decimal():
            return sql.Value_Decimal(format(Decimal(value), "f"))
        case float():
            return sql.Value_Float(value)
        case str():
            return sql.Value_Text(value)
        case bytes():
            return sql.Value_Bytes(value)
    return sql.Value_Json(encode_json(value).decode())


def _from_sql(value: sql.Value) -> Any:
    match value:
        case sql.Value_Null():
            return None
        case sql.Value_Decimal(digits):
            return Decimal(digits)
        case sql.Value_Json(text):
            return json.loads(text)
    return value.value


class HostContext(Context):
    def cancel_timer(self, name: str) -> None:
        timers.cancel(name)

    def clear(self, name: str, by: str | None = None) -> None:
        alerts.clear(name, by)

    def is_open(self, name: str) -> bool:
        return alerts.is_open(name)

    def log(self, message: str, level: LogLevel = "info") -> None:
        host.log(host.Level[level.upper()], str(message))

    def sql(self, database: str, statement: str, *params: SqlValue) -> Rows:
        values = [_to_sql(param) for param in params]
        result = _call_host(sql.run, database, statement, values)
        rows = [dict(zip(result.columns, map(_from_sql, row))) for row in result.rows]
        return Rows(rows, result.affected)

    def redis(self, server: str, *words: str | bytes | int) -> Any:
        command = [_to_redis(word) for word in words]
        reply = _call_host(redis.command, server, command)
        return None if isinstance(reply, redis.Reply_Nil) else reply.value

    def mail(self, to: Sequence[str], subject: str, text: str) -> None:
        _call_host(mail.send, mail.Message(list(to), subject, text))

    def _get(self, name: str) -> bytes | None:
        return state.get(name)

    def _set(self, name: str, value: bytes) -> None:
        state.set(name, value)

    def _delete(self, name: str) -> None:
        state.delete(name)

    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None:
        timers.set(name, max(delay_ms, 0), data)

    def _emit(
        self,
        event_id: int,
        key: str | None,
        meta: Mapping[str, str],
        data: bytes,
        delay_ms: int,
    ) -> None:
        event = bus.Outgoing(event_id, key, list(meta.items()), data, max(delay_ms, 0))
        bus.emit(event)

    def _raise(
        self, level: Level, name: str, text: str, to: list[str], data: bytes
    ) -> None:
        alert = alerts.Alert(name, alerts.Level[level.upper()], text, to, data)
        alerts.raise_(alert)

    def _setting(self, name: str) -> str | None:
        return host.setting(name)

    def _http(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        request = http.Request(
            method, url, list(headers.items()), body, timeout_ms=None
        )
        response = _call_host(http.send, request)
        return Response(response.status, response.body, dict(response.headers))
