"""A plugin's handlers, and the dispatch of each event to one of them."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from andon.context import Context, Event
from andon.decoding import data_decoder
from andon.event_ids import RECHECK, TIMER, format_event_id, module_of, parse_event_id
from andon.failures import Reject

Handler = TypeVar("Handler", bound=Callable[[Any, Context], None])
#: A handler, wrapped so that it decodes the event's data itself.
DecodingHandler = Callable[[Context], None]


class Selector(NamedTuple):
    """Says what events a handler gets."""

    kind: Literal["event", "module", "timer", "recheck"]
    #: The event's ID, the module's number, or the name of the timer or the alert.
    value: int | str


@dataclass
class Plugin:
    """What the decorators and `manifest` have registered."""

    version: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)
    handlers: dict[Selector, DecodingHandler] = field(default_factory=dict)

    def dispatch(self, cx: Context) -> None:
        """Calls the one handler whose selector matches the event most specifically."""
        for selector in _matching_selectors(cx.event):
            handler = self.handlers.get(selector)
            if handler is not None:
                handler(cx)
                return

        event_id = cx.event.event_id
        if event_id == RECHECK:
            # A plugin that rechecks one of its alerts gets the rechecks of all of them.
            # It may clear the others in some other way, so this is no error.
            return
        if event_id == TIMER:
            timer = cx.event.meta.get("timer", "")
            raise Reject(f"there is no handler for the timer {timer!r}")
        raise Reject(f"there is no handler for {format_event_id(event_id)}")


PLUGIN = Plugin()


def _matching_selectors(event: Event) -> list[Selector]:
    """Returns the selectors that match an event, the most specific first."""
    selectors = []
    if event.event_id == TIMER:
        timer = event.meta.get("timer", "")
        prefix = timer.partition("/")[0]
        selectors.append(Selector("timer", timer))
        selectors.append(Selector("timer", prefix))
    elif event.event_id == RECHECK:
        selectors.append(Selector("recheck", event.meta.get("alert", "")))
    selectors.append(Selector("event", event.event_id))
    selectors.append(Selector("module", module_of(event.event_id)))
    return selectors


def with_decoding(handler: Callable[[Any, Context], None]) -> DecodingHandler:
    """Wraps a handler to decode the event's data as the type of its first parameter."""
    # Calling a coroutine or generator function runs none of its body, so the event
    # would count as done without having been handled.
    if inspect.iscoroutinefunction(handler) or inspect.isgeneratorfunction(handler):
        raise TypeError(
            f"{handler.__name__} is a handler, so it cannot be async or yield"
        )
    first_parameter = next(iter(inspect.signature(handler).parameters))
    data_type = typing.get_type_hints(handler).get(first_parameter, Any)
    decode = data_decoder(data_type)
    return lambda cx: handler(decode(cx.event.data), cx)


def _register(selectors: list[Selector]) -> Callable[[Handler], Handler]:
    """Returns a decorator that registers a handler and leaves it unchanged."""

    def decorator(handler: Handler) -> Handler:
        if any(selector in PLUGIN.handlers for selector in selectors):
            raise ValueError(
                f"the events of {handler.__name__} have two handlers: "
                "call one from the other"
            )
        wrapped = with_decoding(handler)
        for selector in selectors:
            PLUGIN.handlers[selector] = wrapped
        return handler

    return decorator


def _parse_selector(text: str) -> Selector:
    if text.endswith(":*"):
        first_event = parse_event_id(text.replace("*", "0"))
        return Selector("module", module_of(first_event))
    return Selector("event", parse_event_id(text))


def on(*events: str) -> Callable[[Handler], Handler]:
    """Subscribes a handler to events such as "1:2", or to a whole module with "1:*"."""
    return _register([_parse_selector(event) for event in events])


def on_timer(name: str) -> Callable[[Handler], Handler]:
    """Handles the timers of this name, and those whose names continue with "/".

    For example, `on_timer("due")` also handles the timer "due/line-2".
    """
    return _register([Selector("timer", name)])


def on_recheck(name: str) -> Callable[[Handler], Handler]:
    """Handles the rechecks of this plugin's open alerts of this name.

    The data is the alert, and the context has the alert's key and state.
    """
    return _register([Selector("recheck", name)])


def manifest(version: str = "", **defaults: Any) -> None:
    """Labels this version, and sets defaults that the operator's config can override.

    The defaults are `rate`, `concurrency`, `order` and `retry`, as in the config.
    """
    PLUGIN.version = version
    PLUGIN.defaults = defaults
