// Runs a handler in Node, with no host.

import { Context, fromSql, toSql } from "./context.js";
import { decode, encode, parse, stringify } from "./data.js";
import { Reject } from "./failures.js";

/**
 * What a handler has done. Pass it to `deliver` as `after`, and its state and open alerts carry on.
 * @typedef {object} Run
 * @property {Map<string, any>} state
 * @property {Map<string, {ms: number, data: any}>} timers
 * @property {Set<string>} open
 * @property {{level: string, name: string, text: string, to: string[], data: any}[]} alerts
 * @property {{event: string, key?: string, meta: Record<string, string>, data: any, delayMs: number}[]} emits
 * @property {{to: string[], subject: string, text: string}[]} mails
 * @property {string[]} logs
 *
 * @typedef {object} Options
 * @property {Record<string, unknown>} [settings]
 * @property {Run} [after]
 * @property {(method: string, url: string, body: string) => {status: number, json?: unknown}} [http]
 * @property {(statement: string, ...params: any[]) => {rows?: Record<string, unknown>[], affected?: number}} [sql]
 * @property {(...words: string[]) => null | number | string | (string | null)[]} [redis]
 */

/** @param {Uint8Array} bytes */
const read = (bytes) => parse(decode(bytes));

/**
 * @param {string} name
 * @returns {never}
 */
function missing(name) {
  throw new Error(`the handler uses ${name}: pass a stand-in for it to deliver`);
}

/**
 * @param {Options} options
 * @returns {Pick<import("./context.js").Imports, "http" | "sql" | "redis">}
 */
const standIns = ({ http, sql, redis }) => ({
  http: {
    send({ method, url, body }) {
      const { status, json } = (http ?? missing("http"))(method, url, decode(body));
      return { status, headers: [], body: encode(json === undefined ? "" : stringify(json)) };
    },
  },
  sql: {
    run(_, statement, params) {
      const { rows = [], affected = 0 } = (sql ?? missing("sql"))(statement, ...params.map(fromSql));
      const columns = Object.keys(rows[0] ?? {});
      return { columns, rows: rows.map((row) => columns.map((name) => toSql(row[name]))), affected: BigInt(affected) };
    },
  },
  redis: {
    command(_, words) {
      const reply = (redis ?? missing("redis"))(...words.map(decode));
      if (Array.isArray(reply))
        return { tag: "items", val: reply.map((item) => (item === null ? undefined : encode(item))) };
      if (typeof reply === "number") return { tag: "integer", val: BigInt(reply) };
      return reply === null ? { tag: "nil" } : { tag: "bytes", val: encode(reply) };
    },
  },
});

/**
 * Calls a handler once, and lets what it throws through. `http`, `sql` and `redis` stand in for the servers.
 * @param {import("./handlers.js").Handler} handler What `on`, `onTimer` or `onRecheck` returned.
 * @param {string | undefined} key
 * @param {unknown} data
 * @param {Options} [options]
 */
export function deliver(handler, key, data, options = {}) {
  const { settings = {}, after } = options;
  const [state, timers, open] = [new Map(after?.state), new Map(after?.timers), new Set(after?.open)];
  /** @type {Run} */
  const run = { state, timers, open, alerts: [], emits: [], mails: [], logs: [] };
  const keyed = () => {
    if (!key) throw new Reject("the plugin uses state, and the event has no key");
    return state;
  };
  const event = { eventId: 0x10001, uid: "test", tenant: "", key, timeMs: 0n, attempt: 1, meta: [] };
  const cx = new Context(
    { ...event, data: encode(stringify(data)) },
    {
      ...standIns(options),
      state: {
        get: (name) => (keyed().has(name) ? encode(stringify(state.get(name))) : undefined),
        set: (name, value) => keyed().set(name, read(value)),
        delete: (name) => keyed().delete(name),
      },
      timers: {
        set: (name, ms, data) => timers.set(name, { ms: Number(ms), data: read(data) }),
        cancel: (name) => timers.delete(name),
      },
      bus: {
        emit({ eventId, key, meta, data, delayMs }) {
          const event = `${eventId >>> 16}:${eventId & 0xffff}`;
          run.emits.push({ event, key, meta: Object.fromEntries(meta), data: read(data), delayMs: Number(delayMs) });
        },
      },
      alerts: {
        raise(alert) {
          run.alerts.push({ ...alert, data: read(alert.data) });
          if (alert.level !== "notice") open.add(alert.name);
        },
        clear: (name) => open.delete(name),
        isOpen: (name) => open.has(name),
      },
      mail: { send: (message) => run.mails.push(message) },
      host: {
        log: (_, message) => run.logs.push(message),
        setting(name) {
          const value = settings[name];
          return value === undefined || typeof value === "string" ? value : stringify(value);
        },
      },
    },
  );
  handler(cx);
  return run;
}
