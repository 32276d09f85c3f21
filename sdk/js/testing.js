// Runs a handler in an ordinary Node test, with no host and no WebAssembly.

import { Context } from "./context.js";
import { decodeJson, decodeText, encodeJson, encodeText, stringifyJson } from "./encoding.js";
import { formatEventId, parseEventId } from "./event-ids.js";
import { Reject } from "./failures.js";
import { fromSql, toSql } from "./values.js";

/** @typedef {import("./context.js").Imports} Imports */

/**
 * What a handler has done, for a test to assert on.
 * @typedef {object} Run
 * @property {Map<string, any>} state The state's values, by name.
 * @property {Map<string, {ms: number, data: any}>} timers The timers that are set, by name.
 * @property {Set<string>} open The names of the open alerts.
 * @property {{level: string, name: string, text: string, to: string[], data: any}[]} alerts Those this call raised.
 * @property {{event: string, key?: string, meta: Record<string, string>, data: any, delayMs: number}[]} emits
 * @property {{to: string[], subject: string, text: string}[]} mails
 * @property {string[]} logs
 */

/**
 * `http`, `sql` and `redis` are functions that stand in for the servers.
 * @typedef {object} Options
 * @property {Record<string, unknown>} [settings]
 * @property {Run} [after] An earlier run, whose state, timers and open alerts this one starts from.
 * @property {(method: string, url: string, body: string) => {status: number, json?: unknown}} [http]
 * @property {(statement: string, ...params: any[]) => {rows?: Record<string, unknown>[], affected?: number}} [sql]
 * @property {(...words: string[]) => null | number | string | (string | null)[]} [redis]
 */

/**
 * Calls a handler once, and returns what it did. Its exceptions are not caught.
 * @param {import("./handlers.js").Handler} handler What `on`, `onTimer` or `onRecheck` returned.
 * @param {string | undefined} key
 * @param {unknown} data
 * @param {Options} [options]
 */
export function deliver(handler, key, data, options = {}) {
  const { settings = {}, after } = options;
  /** @type {Run} */
  const run = {
    state: new Map(after?.state),
    timers: new Map(after?.timers),
    open: new Set(after?.open),
    alerts: [],
    emits: [],
    mails: [],
    logs: [],
  };
  const event = {
    eventId: parseEventId("1:1"),
    uid: "test",
    tenant: "",
    key,
    timeMs: 0n,
    attempt: 1,
    meta: [],
    data: encodeJson(data),
  };
  const imports = {
    state: fakeState(run, key),
    timers: fakeTimers(run),
    bus: fakeBus(run),
    alerts: fakeAlerts(run),
    mail: fakeMail(run),
    host: fakeHost(run, settings),
    http: fakeHttp(options.http),
    sql: fakeSql(options.sql),
    redis: fakeRedis(options.redis),
  };
  handler(new Context(event, imports));
  return run;
}

/**
 * @param {Run} run
 * @param {string | undefined} key
 * @returns {Imports["state"]}
 */
function fakeState(run, key) {
  function requireKey() {
    if (!key) throw new Reject("the plugin uses state, and the event has no key");
  }
  return {
    get(name) {
      requireKey();
      return run.state.has(name) ? encodeJson(run.state.get(name)) : undefined;
    },
    set(name, value) {
      requireKey();
      run.state.set(name, decodeJson(value));
    },
    delete(name) {
      requireKey();
      run.state.delete(name);
    },
  };
}

/**
 * @param {Run} run
 * @returns {Imports["timers"]}
 */
function fakeTimers(run) {
  return {
    set: (name, ms, data) => run.timers.set(name, { ms: Number(ms), data: decodeJson(data) }),
    cancel: (name) => run.timers.delete(name),
  };
}

/**
 * @param {Run} run
 * @returns {Imports["bus"]}
 */
function fakeBus(run) {
  return {
    emit(outgoing) {
      run.emits.push({
        event: formatEventId(outgoing.eventId),
        key: outgoing.key,
        meta: Object.fromEntries(outgoing.meta),
        data: decodeJson(outgoing.data),
        delayMs: Number(outgoing.delayMs),
      });
    },
  };
}

/**
 * @param {Run} run
 * @returns {Imports["alerts"]}
 */
function fakeAlerts(run) {
  return {
    raise(alert) {
      run.alerts.push({ ...alert, data: decodeJson(alert.data) });
      if (alert.level !== "notice") run.open.add(alert.name);
    },
    clear: (name) => run.open.delete(name),
    isOpen: (name) => run.open.has(name),
  };
}

/**
 * @param {Run} run
 * @returns {Imports["mail"]}
 */
function fakeMail(run) {
  return { send: (message) => run.mails.push(message) };
}

/**
 * @param {Run} run
 * @param {Record<string, unknown>} settings
 * @returns {Imports["host"]}
 */
function fakeHost(run, settings) {
  return {
    log: (_level, message) => run.logs.push(message),
    setting(name) {
      const value = settings[name];
      // The host passes a string setting without quotes, and any other setting as JSON.
      if (value === undefined || typeof value === "string") return value;
      return stringifyJson(value);
    },
  };
}

/**
 * @param {Options["http"]} standIn
 * @returns {Imports["http"]}
 */
function fakeHttp(standIn) {
  return {
    send(request) {
      if (!standIn) throw missingStandIn("http");
      const { status, json } = standIn(request.method, request.url, decodeText(request.body));
      const body = json === undefined ? new Uint8Array() : encodeJson(json);
      return { status, headers: [], body };
    },
  };
}

/**
 * @param {Options["sql"]} standIn
 * @returns {Imports["sql"]}
 */
function fakeSql(standIn) {
  return {
    run(_database, statement, params) {
      if (!standIn) throw missingStandIn("sql");
      const { rows = [], affected = 0 } = standIn(statement, ...params.map(fromSql));
      const columns = Object.keys(rows[0] ?? {});
      return {
        columns,
        rows: rows.map((row) => columns.map((column) => toSql(row[column]))),
        affected: BigInt(affected),
      };
    },
  };
}

/**
 * @param {Options["redis"]} standIn
 * @returns {Imports["redis"]}
 */
function fakeRedis(standIn) {
  return {
    command(_server, words) {
      if (!standIn) throw missingStandIn("redis");
      const reply = standIn(...words.map(decodeText));
      if (reply === null) return { tag: "nil" };
      if (typeof reply === "number") return { tag: "integer", val: BigInt(reply) };
      if (Array.isArray(reply)) {
        const items = reply.map((item) => (item === null ? undefined : encodeText(item)));
        return { tag: "items", val: items };
      }
      return { tag: "bytes", val: encodeText(reply) };
    },
  };
}

/** @param {string} name */
function missingStandIn(name) {
  return new Error(`the handler uses ${name}: pass a stand-in for it to deliver`);
}
