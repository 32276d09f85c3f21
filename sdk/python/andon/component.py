"""Joins the handlers in `plugin.py` to the host. `andon build` starts from here."""

import importlib
import json
import random
import traceback
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import (
    alerts,
    bus,
    host,
    http,
    mail,
    redis,
    sql,
    state,
    timers,
    types,
)

from andon.context import Context, Event, Level, LogLevel, Response, Rows, SqlValue
from andon.data import dump
from andon.failures import Defer, Reject, Retry
from andon.handlers import PLUGIN, RECHECK

importlib.import_module("plugin")

T = TypeVar("T")


def _granted(call: Callable[..., T], *arguments: Any) -> T:
    try:
        return call(*arguments)
    except Err as failure:
        error = failure.value
    refused = isinstance(error, sql.Error_Refused | mail.Error_Refused)
    raise Reject(error.value) if refused else Retry(error.value)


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
    return sql.Value_Json(dump(value).decode())


def _from_sql(value: sql.Value) -> Any:
    match value:
        case sql.Value_Null():
            return None
        case sql.Value_Decimal(digits):
            return Decimal(digits)
        case sql.Value_Json(text):
            return json.loads(text)
    return value.value


class _Live(Context):
    def cancel_timer(self, name: str) -> None:
        timers.cancel(name)

    def clear(self, name: str, by: str | None = None) -> None:
        alerts.clear(name, by)

    def is_open(self, name: str) -> bool:
        return alerts.is_open(name)

    def log(self, message: str, level: LogLevel = "info") -> None:
        host.log(host.Level[level.upper()], str(message))

    def sql(self, database: str, statement: str, *params: SqlValue) -> Rows:
        found = _granted(sql.run, database, statement, list(map(_to_sql, params)))
        rows = [dict(zip(found.columns, map(_from_sql, row))) for row in found.rows]
        return Rows(rows, found.affected)

    def redis(self, server: str, *words: str | bytes | int) -> Any:
        raw = [w if isinstance(w, bytes) else str(w).encode() for w in words]
        return getattr(_granted(redis.command, server, raw), "value", None)

    def mail(self, to: Sequence[str], subject: str, text: str) -> None:
        _granted(mail.send, mail.Message(list(to), subject, text))

    def _get(self, name: str) -> bytes | None:
        return state.get(name)

    def _set(self, name: str, value: bytes | None) -> None:
        if value is None:
            state.delete(name)
        else:
            state.set(name, value)

    def _set_timer(self, name: str, delay_ms: int, data: bytes) -> None:
        timers.set(name, max(delay_ms, 0), data)

    def _emit(
        self,
        event: int,
        key: str | None,
        meta: Mapping[str, str],
        data: bytes,
        delay_ms: int,
    ) -> None:
        bus.emit(bus.Outgoing(event, key, list(meta.items()), data, max(delay_ms, 0)))

    def _raise(
        self, level: Level, name: str, text: str, to: list[str], data: bytes
    ) -> None:
        alerts.raise_(alerts.Alert(name, alerts.Level[level.upper()], text, to, data))

    def _setting(self, name: str) -> str | None:
        return host.setting(name)

    def _http(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> Response:
        request = http.Request(method, url, list(headers.items()), body, None)
        answer = _granted(http.send, request)
        return Response(answer.status, answer.body, dict(answer.headers))


def _failure(error: Exception) -> types.Failure:
    match error:
        case Reject():
            return types.Failure_Reject(str(error))
        case Defer():
            return types.Failure_Defer(max(round(error.seconds * 1000), 0))
        case Retry():
            return types.Failure_Retry(str(error))
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"  at {f.f_code.co_filename.split('/')[-1]}:{n}" for f, n in frames]
    lines = [f"{type(error).__name__}: {error}", *reversed(places)]
    return types.Failure_Retry("\n".join(lines))


class Handler(exports.Handler):
    _seeded = False

    def describe(self) -> types.Manifest:
        subscriptions: list[types.Subscription] = []
        for kind, number in PLUGIN.handlers:
            if kind == "module":
                subscriptions.append(types.Subscription_Module(int(number)))
            elif kind != "timer":
                event = RECHECK if kind == "recheck" else int(number)
                subscriptions.append(types.Subscription_Event(event))
        defaults = [(name, json.dumps(v)) for name, v in PLUGIN.defaults.items()]
        return types.Manifest(PLUGIN.version, subscriptions, defaults)

    def handle(self, event: types.Event) -> None:
        # Every instance starts from one snapshot, and so would draw the same numbers.
        if not Handler._seeded:
            Handler._seeded = True
            random.seed(host.random())
        given = Event(
            event.event_id,
            event.uid,
            event.tenant,
            event.key,
            event.time_ms,
            event.attempt,
            dict(event.meta),
            event.data,
        )
        try:
            PLUGIN.dispatch(_Live(given))
        except Exception as error:  # noqa: BLE001
            failure = _failure(error)
        else:
            return
        raise Err(failure)
