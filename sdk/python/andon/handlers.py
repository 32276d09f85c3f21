"""Which handler gets which event."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from andon.context import Context, event_id
from andon.data import reader
from andon.failures import Reject

RECHECK = event_id("65535:3")
TIMER = event_id("65535:4")

Handler = TypeVar("Handler", bound=Callable[[Any, Context], None])
Choice = tuple[str, int | str]


@dataclass
class Plugin:
    version: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)
    handlers: dict[Choice, Callable[[Context], None]] = field(default_factory=dict)

    def dispatch(self, cx: Context) -> None:
        """The handler for the event's own ID or timer gets it, or else the one for its module."""
        event, timer = cx.event.event_id, cx.event.meta.get("timer", "")
        choices: list[Choice] = [("event", event), ("module", event >> 16)]
        if event == TIMER:
            choices[:0] = [("timer", timer), ("timer", timer.partition("/")[0])]
        elif event == RECHECK:
            choices[:0] = [("recheck", cx.event.meta.get("alert", ""))]
        for choice in choices:
            if choice in self.handlers:
                return self.handlers[choice](cx)
        if event == TIMER:
            raise Reject(f"there is no handler for the timer {timer!r}")
        # A plugin may clear an alert in some other way than on its recheck.
        if event != RECHECK:
            raise Reject(f"there is no handler for {event >> 16}:{event & 0xFFFF}")


PLUGIN = Plugin()


def with_data(handler: Callable[[Any, Context], None]) -> Callable[[Context], None]:
    # Calling one would run none of its body, and the event would count as done.
    if inspect.iscoroutinefunction(handler) or inspect.isgeneratorfunction(handler):
        raise TypeError(
            f"{handler.__name__} is a handler, so it cannot be async or yield"
        )
    first = next(iter(inspect.signature(handler).parameters))
    read = reader(typing.get_type_hints(handler).get(first, Any))
    return lambda cx: handler(read(cx.event.data), cx)


def _register(*choices: Choice) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        if not PLUGIN.handlers.keys().isdisjoint(choices):
            raise ValueError(
                f"the events of {handler.__name__} have two handlers: call one from the other"
            )
        PLUGIN.handlers.update(dict.fromkeys(choices, with_data(handler)))
        return handler

    return register


def _choice(event: str) -> Choice:
    if event.endswith(":*"):
        return ("module", event_id(event.replace("*", "0")) >> 16)
    return ("event", event_id(event))


def on(*events: str) -> Callable[[Handler], Handler]:
    """Subscribes a handler to events such as "1:2", or to a whole module with "1:*"."""
    return _register(*map(_choice, events))


def on_timer(name: str) -> Callable[[Handler], Handler]:
    """Handles the timers of this name, and those whose names go on with "/"."""
    return _register(("timer", name))


def on_recheck(name: str) -> Callable[[Handler], Handler]:
    """Handles the rechecks of this plugin's open alerts of this name. The data is the alert."""
    return _register(("recheck", name))


def manifest(version: str = "", **defaults: Any) -> None:
    """Names this version, and suggests `rate`, `concurrency`, `order` or `retry`."""
    PLUGIN.version, PLUGIN.defaults = version, defaults
