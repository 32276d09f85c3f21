"""The three ways in which a handler can fail. Nothing that a failed call did inside Andon is kept."""


class Retry(Exception):
    """May pass later: spends an attempt. Any other exception counts as this."""


class Reject(Exception):
    """Will never pass: a dead letter at once."""


class Defer(Exception):
    """Call again after this many seconds, at no cost."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds
