"""The three ways in which a handler can fail.

The host discards a failed call's state, timers, emits and alerts.
"""


class Retry(Exception):
    """The event may succeed later. It spends an attempt and follows the retry schedule.

    Any exception other than `Reject` and `Defer` has the same effect.
    """


class Reject(Exception):
    """The event can never succeed, and becomes a dead letter at once."""


class Defer(Exception):
    """The event is handled again after this many seconds, and spends no attempt."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds
