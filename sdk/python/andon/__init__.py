"""Write Andon plugins in Python.

A handler's parameter type is its decoder, any exception retries, and `Reject` gives up.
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
