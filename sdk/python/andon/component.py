"""Exports the handlers in `plugin.py` to the host. `andon build` starts from here."""

import importlib
import json
import random
import traceback

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import host, types

from andon.context import Event
from andon.event_ids import RECHECK
from andon.failures import Defer, Reject, Retry
from andon.handlers import PLUGIN
from andon.host_context import HostContext

# Importing the plugin runs its decorators, which register its handlers in `PLUGIN`.
importlib.import_module("plugin")


class Handler(exports.Handler):
    """Implements the interface `handler` of `plugin.wit`."""

    _is_seeded = False

    def describe(self) -> types.Manifest:
        defaults = [
            (name, json.dumps(value)) for name, value in PLUGIN.defaults.items()
        ]
        return types.Manifest(PLUGIN.version, _subscriptions(), defaults)

    def handle(self, event: types.Event) -> None:
        # Every instance starts from the same snapshot of memory, taken at build time.
        # Without a new seed, they would all draw the same random numbers.
        if not Handler._is_seeded:
            Handler._is_seeded = True
            random.seed(host.random())
        cx = HostContext(_to_event(event))
        try:
            PLUGIN.dispatch(cx)
        except Exception as error:  # noqa: BLE001
            failure = _to_failure(error)
        else:
            return
        raise Err(failure)


def _subscriptions() -> list[types.Subscription]:
    subscriptions: list[types.Subscription] = []
    for selector in PLUGIN.handlers:
        match selector.kind:
            case "event":
                subscriptions.append(types.Subscription_Event(int(selector.value)))
            case "module":
                subscriptions.append(types.Subscription_Module(int(selector.value)))
            case "recheck":
                subscriptions.append(types.Subscription_Event(RECHECK))
            case "timer":
                # A timer goes to the plugin that set it, with no subscription.
                pass
    return subscriptions


def _to_event(event: types.Event) -> Event:
    return Event(
        event_id=event.event_id,
        uid=event.uid,
        tenant=event.tenant,
        key=event.key,
        time_ms=event.time_ms,
        attempt=event.attempt,
        meta=dict(event.meta),
        data=event.data,
    )


def _to_failure(error: Exception) -> types.Failure:
    match error:
        case Reject():
            return types.Failure_Reject(str(error))
        case Defer():
            delay_ms = round(error.seconds * 1000)
            return types.Failure_Defer(max(delay_ms, 0))
        case Retry():
            return types.Failure_Retry(str(error))
    return types.Failure_Retry(_format_exception(error))


def _format_exception(error: Exception) -> str:
    """Returns the exception's message and its stack, with the innermost frame first."""
    lines = [f"{type(error).__name__}: {error}"]
    frames = list(traceback.walk_tb(error.__traceback__))
    for frame, line_number in reversed(frames):
        file_name = frame.f_code.co_filename.split("/")[-1]
        lines.append(f"  at {file_name}:{line_number}")
    return "\n".join(lines)
