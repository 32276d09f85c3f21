"""Uses every part of the Python helpers. plugin.js does the same."""

import random
from dataclasses import dataclass
from decimal import Decimal

from andon import Context, Defer, Reject, manifest, on, on_recheck, on_timer

manifest("tour", retry=[])


@dataclass
class Count:
    n: int


@dataclass
class Part:
    weight: float


@dataclass
class Order:
    id: int
    parts: list[Part]
    note: str | None


@on("1:1")
def count(data: Count, cx: Context) -> None:
    tally = cx.get("tally", {"count": 0, "last": 0, "out_of_order": 0, "retried": 0})
    tally["count"] += 1
    tally["out_of_order"] += data.n < tally["last"]
    tally["retried"] += cx.event.attempt > 1
    cx.set("tally", {**tally, "last": data.n})


@on("1:2")
def order(order: Order, cx: Context) -> None:
    cx.log(f"order {order.id}")
    cx.set("gone", 1)
    cx.delete("gone")
    cx.set_timer("never", 0)
    cx.cancel_timer("never")
    cx.set_timer("due/a", 0.001, order.id)
    cx.emit("2:7", order.note, meta={"shift": "night"})
    cx.warning("heavy", f"{order.parts[0].weight} kg", to=["ops"])
    url = cx.setting("url")
    echo = cx.http("POST", url, json={"id": order.id}).success().json()
    query = "SELECT ?::int8 AS id, ?::numeric AS price, ?::jsonb AS doc, ?::text AS nil"
    row = cx.sql("db", query, order.id, Decimal("19.90"), {"a": 1}, None).rows[0]
    cx.redis("cache", "SET", "t:n", 41)
    more = cx.redis("cache", "INCR", "t:n") + cx.setting("bonus", 0)
    cx.set(
        "order", {"echo": echo, "row": row, "more": more, "open": cx.is_open("heavy")}
    )


@on("1:3")
def fail(how: str, cx: Context) -> None:
    if how == "reject":
        raise Reject("never")
    if how == "defer":
        raise Defer(60)
    if how == "denied":
        cx.mail(["ops@example.com"], "subject", "text")
    raise ValueError("the spindle is gone")


@on("1:4")
def draw(_: object, cx: Context) -> None:
    cx.set("drawn", random.random())


@on("2:*")
def emitted(note: object, cx: Context) -> None:
    cx.set("emitted", [note, cx.event.meta["shift"]])


@on_timer("due")
def due(id: int, cx: Context) -> None:
    cx.set("due", id)


@on_recheck("heavy")
def recheck(alert: dict[str, object], cx: Context) -> None:
    cx.clear("heavy", by=str(alert["text"]))
