"""Counts events per key: the least that a Python plugin can be."""

from wit_world import exports
from wit_world.imports import state, types


class Handler(exports.Handler):
    def describe(self) -> types.Manifest:
        return types.Manifest("0.1.0", [types.Subscription_Module(1)], [])

    def handle(self, event: types.Event) -> None:
        state.set("count", b"%d" % (int(state.get("count") or b"0") + 1))
