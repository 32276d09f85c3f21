"""Write Andon plugins in Python.

A plugin is a set of handlers, which `on` subscribes to events. A handler takes the
event's data, decoded from JSON into the type of its first parameter, and a `Context`.
If it raises `Reject`, the event becomes a dead letter. If it raises `Defer`, the event
is handled again later. Any other exception is a failed attempt, and is retried.
"""

from andon.context import Context, Event, Response, Rows
from andon.failures import Defer, Reject, Retry
from andon.handlers import manifest, on, on_recheck, on_timer

__all__ = [
    "Context",
    "Defer",
    "Event",
    "Reject",
    "Response",
    "Retry",
    "Rows",
    "manifest",
    "on",
    "on_recheck",
    "on_timer",
]
