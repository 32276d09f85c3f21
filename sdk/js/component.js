// Exports the handlers to the host. A project's own component.js imports its plugin, which registers the handlers,
// and then re-exports `handler` from here.

import * as alerts from "andon:plugin/alerts@0.1.0";
import * as bus from "andon:plugin/bus@0.1.0";
import * as host from "andon:plugin/host@0.1.0";
import * as http from "andon:plugin/http@0.1.0";
import * as mail from "andon:plugin/mail@0.1.0";
import * as redis from "andon:plugin/redis@0.1.0";
import * as sql from "andon:plugin/sql@0.1.0";
import * as state from "andon:plugin/state@0.1.0";
import * as timers from "andon:plugin/timers@0.1.0";
import { Context } from "./context.js";
import { Defer, Reject, Retry } from "./failures.js";
import { dispatch, pluginManifest } from "./handlers.js";
import { toDelayMs } from "./values.js";

const imports = { alerts, bus, host, http, mail, redis, sql, state, timers };

/**
 * @param {unknown} error
 * @returns {import("andon:plugin/types@0.1.0").Failure}
 */
function toFailure(error) {
  if (error instanceof Reject) return { tag: "reject", val: error.message };
  if (error instanceof Defer) return { tag: "defer", val: toDelayMs(error.ms) };
  if (error instanceof Retry) return { tag: "retry", val: error.message };
  if (error instanceof Error) return { tag: "retry", val: `${error}\n${error.stack}`.trimEnd() };
  return { tag: "retry", val: `${error}` };
}

/**
 * Implements the interface `handler` of plugin.wit.
 * @type {typeof import("andon:plugin/handler@0.1.0")}
 */
export const handler = {
  describe: () => pluginManifest,
  handle(event) {
    try {
      dispatch(new Context(event, imports));
    } catch (error) {
      throw toFailure(error);
    }
  },
};
