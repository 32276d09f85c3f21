import assert from "node:assert/strict";
import { test } from "node:test";
import { deliver } from "./andon/testing.js";
import { onReading } from "./plugin.js";

test("a hot press raises the alarm", () => {
  const run = deliver(onReading, "press-17", { celsius: 212.5 });
  assert.equal(run.alerts[0].text, "running at 212.5 °C");
});
