// Uses every part of the JavaScript helpers. plugin.py does the same.

import { Defer, manifest, on, onRecheck, onTimer, optional, Reject } from "./andon/index.js";

manifest({ version: "tour", retry: [] });

on("1:1", { n: Number }, ({ n }, cx) => {
  const tally = cx.get("tally") ?? { count: 0, last: 0, out_of_order: 0, retried: 0 };
  tally.count += 1;
  tally.out_of_order += Number(n < tally.last);
  tally.retried += Number(cx.event.attempt > 1);
  cx.set("tally", { ...tally, last: n });
});

on("1:2", { id: BigInt, parts: [{ weight: Number }], note: optional(String) }, (order, cx) => {
  cx.log(`order ${order.id}`);
  cx.set("gone", 1);
  cx.delete("gone");
  cx.setTimer("never", 0);
  cx.cancelTimer("never");
  cx.setTimer("due/a", 1, order.id);
  cx.emit("2:7", order.note, { meta: { shift: "night" } });
  cx.warning("heavy", `${order.parts[0].weight} kg`, { to: ["ops"] });
  const echo = cx
    .http("POST", cx.setting("url"), { json: { id: order.id } })
    .success()
    .json();
  const query = "SELECT ?::int8 AS id, ?::numeric AS price, ?::jsonb AS doc, ?::text AS nil";
  const [row] = cx.sql("db", query, order.id, "19.90", { a: 1 }, null).rows;
  cx.redis("cache", "SET", "t:n", 41);
  const more = cx.redis("cache", "INCR", "t:n") + cx.setting("bonus", 0);
  cx.set("order", { echo, row, more, open: cx.isOpen("heavy") });
});

on("1:3", String, (how, cx) => {
  if (how === "reject") throw new Reject("never");
  if (how === "defer") throw new Defer(60_000);
  if (how === "denied") cx.mail(["ops@example.com"], "subject", "text");
  throw new RangeError("the spindle is gone");
});

on("1:4", Object, (_, cx) => cx.set("drawn", Math.random()));

on("2:*", Object, (note, cx) => cx.set("emitted", [note, cx.event.meta.get("shift")]));

onTimer("due", BigInt, (id, cx) => cx.set("due", id));

onRecheck("heavy", (alert, cx) => cx.clear("heavy", alert.text));
