// What a handler knows about its event, and all that it can do.

import { decode, encode, parse, stringify } from "./data.js";
import { Reject, Retry } from "./failures.js";

/**
 * The imports of plugin.wit, or what stands in for them.
 * @typedef {object} Imports
 * @property {typeof import("andon:plugin/state@0.1.0")} state
 * @property {typeof import("andon:plugin/timers@0.1.0")} timers
 * @property {typeof import("andon:plugin/bus@0.1.0")} bus
 * @property {Omit<typeof import("andon:plugin/alerts@0.1.0"), "carry">} alerts
 * @property {typeof import("andon:plugin/http@0.1.0")} http
 * @property {typeof import("andon:plugin/mail@0.1.0")} mail
 * @property {typeof import("andon:plugin/sql@0.1.0")} sql
 * @property {typeof import("andon:plugin/redis@0.1.0")} redis
 * @property {Pick<typeof import("andon:plugin/host@0.1.0"), "log" | "setting">} host
 *
 * @typedef {import("andon:plugin/sql@0.1.0").Value} SqlValue
 * @typedef {{to?: string[], data?: unknown}} AlertOptions
 */

/**
 * From "1:2", for module 1 and event 2.
 * @param {string} text
 */
export function eventId(text) {
  const [, module, event] = (/^(\d+):(\d+)$/.exec(text) ?? []).map(Number);
  if (!(module <= 0xffff && event <= 0xffff)) throw new RangeError(`${text} is not an event ID such as 1:2`);
  return module * 0x10000 + event;
}

/** @param {number} ms */
export const millis = (ms) => BigInt(Math.max(Math.round(ms), 0));

/** @param {unknown} value */
const dump = (value) => encode(stringify(value));

/**
 * @template T
 * @param {() => T} call
 */
function granted(call) {
  try {
    return call();
  } catch (error) {
    const payload = /** @type {{payload?: {tag: string, val: string}}} */ (error).payload;
    if (!payload) throw error;
    throw payload.tag === "refused" ? new Reject(payload.val) : new Retry(payload.val);
  }
}

/**
 * @param {unknown} val
 * @returns {SqlValue}
 */
export function toSql(val) {
  if (val === null || val === undefined) return { tag: "null" };
  if (typeof val === "boolean") return { tag: "boolean", val };
  if (typeof val === "string") return { tag: "text", val };
  if (typeof val === "number") return Number.isSafeInteger(val) ? toSql(BigInt(val)) : { tag: "float", val };
  if (typeof val === "bigint")
    return BigInt.asIntN(64, val) === val ? { tag: "integer", val } : { tag: "decimal", val: `${val}` };
  if (val instanceof Uint8Array) return { tag: "bytes", val };
  return val instanceof Date ? { tag: "text", val: val.toISOString() } : { tag: "json", val: stringify(val) };
}

/**
 * @param {SqlValue} value
 * @returns {any}
 */
export function fromSql(value) {
  if (value.tag === "null") return null;
  if (value.tag === "integer") return parse(`${value.val}`);
  return value.tag === "json" ? parse(value.val) : value.val;
}

/** State, timers, emits and alerts belong to the event's tenant and key, and are kept only if the handler succeeds. */
export class Context {
  #imports;

  /**
   * @param {import("andon:plugin/types@0.1.0").Event} event
   * @param {Imports} imports
   */
  constructor(event, imports) {
    this.#imports = imports;
    /** Its `uid` is the same on every delivery: use it as an idempotency key. Its `data` is the JSON as it was sent. */
    this.event = { ...event, timeMs: Number(event.timeMs), meta: new Map(event.meta), data: decode(event.data) };
  }

  /**
   * @param {string} name
   * @returns {any} `undefined` if there is no such value.
   */
  get(name) {
    const value = this.#imports.state.get(name);
    return value && parse(decode(value));
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.#imports.state.set(name, dump(value));
  }

  /** @param {string} name */
  delete(name) {
    this.#imports.state.delete(name);
  }

  /**
   * Calls the `onTimer(name)` handler later. Replaces a timer of that name.
   * @param {string} name
   * @param {number} ms
   * @param {unknown} [data]
   */
  setTimer(name, ms, data) {
    this.#imports.timers.set(name, millis(ms), dump(data));
  }

  /**
   * Also stops a timer that is due but not yet handled.
   * @param {string} name
   */
  cancelTimer(name) {
    this.#imports.timers.cancel(name);
  }

  /**
   * Emits an event such as "2:1". It has this event's key unless one is given; "" is none.
   * @param {string} event
   * @param {unknown} [data]
   * @param {{key?: string, meta?: Record<string, string>, delayMs?: number}} [options]
   */
  emit(event, data, { key = this.event.key, meta = {}, delayMs = 0 } = {}) {
    const outgoing = { eventId: eventId(event), key, meta: Object.entries(meta), delayMs: millis(delayMs) };
    this.#imports.bus.emit({ ...outgoing, data: dump(data) });
  }

  /**
   * Said once.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  notice(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "notice", name, text, to, data: dump(data) });
  }

  /**
   * Open until cleared.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  warning(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "warning", name, text, to, data: dump(data) });
  }

  /**
   * Open until cleared.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  alarm(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "alarm", name, text, to, data: dump(data) });
  }

  /**
   * Does nothing if no such alert is open.
   * @param {string} name
   * @param {string} [by] The person who clears it.
   */
  clear(name, by) {
    this.#imports.alerts.clear(name, by);
  }

  /** @param {string} name */
  isOpen(name) {
    return this.#imports.alerts.isOpen(name);
  }

  /**
   * Read as JSON if `fallback` is given and is not a string.
   * @template [T=string | undefined]
   * @param {string} name
   * @param {T} [fallback]
   * @returns {T}
   */
  setting(name, fallback) {
    const text = this.#imports.host.setting(name);
    const isText = fallback === undefined || typeof fallback === "string";
    if (text === undefined || isText) return /** @type {T} */ (text ?? fallback);
    try {
      return parse(text);
    } catch {
      // The parser's own message may quote the text, which may be a secret.
      const why = `it is not JSON, and its default is of type ${typeof fallback}`;
      throw new Retry(`the setting "${name}" does not fit: ${why}`);
    }
  }

  /**
   * @param {unknown} message
   * @param {import("andon:plugin/host@0.1.0").Level} [level]
   */
  log(message, level = "info") {
    this.#imports.host.log(level, `${message}`);
  }

  /**
   * Returns any answer. No answer, or an origin that is not allowed, asks for a retry.
   * @param {string} method
   * @param {string} url
   * @param {{headers?: Record<string, string>, body?: string | Uint8Array, json?: unknown}} [options]
   */
  http(method, url, { headers = {}, body = "", json } = {}) {
    const named = new Map(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
    if (json !== undefined && !named.has("content-type")) named.set("content-type", "application/json");
    const bytes = json !== undefined ? dump(json) : typeof body === "string" ? encode(body) : body;
    const answer = granted(() => this.#imports.http.send({ method, url, headers: [...named], body: bytes }));
    const response = {
      ...answer,
      headers: new Map(answer.headers),
      text: () => decode(answer.body),
      json: () => parse(decode(answer.body)),
      /** Asks for a retry unless the status is 2xx. */
      success() {
        if (answer.status < 200 || answer.status >= 300) throw new Retry(`the server answered ${answer.status}`);
        return response;
      },
    };
    return response;
  }

  /**
   * Each `?` stands for a parameter. A call's statements are one transaction. Decimals come as strings.
   * @param {string} database
   * @param {string} statement
   * @param {unknown[]} params
   */
  sql(database, statement, ...params) {
    const found = granted(() => this.#imports.sql.run(database, statement, params.map(toSql)));
    const rows = found.rows.map((row) => Object.fromEntries(row.map((value, n) => [found.columns[n], fromSql(value)])));
    return { rows, affected: Number(found.affected) };
  }

  /**
   * @param {string} server
   * @param {(string | number | bigint | Uint8Array)[]} words
   * @returns {any} `null`, a number, a string, or a list of strings and nulls.
   */
  redis(server, ...words) {
    const bytes = words.map((word) => (word instanceof Uint8Array ? word : encode(`${word}`)));
    const reply = granted(() => this.#imports.redis.command(server, bytes));
    if (reply.tag === "items") return reply.val.map((item) => (item ? decode(item) : null));
    return reply.tag === "bytes" ? decode(reply.val) : fromSql(reply.tag === "nil" ? { tag: "null" } : reply);
  }

  /**
   * @param {string[]} to
   * @param {string} subject
   * @param {string} text
   */
  mail(to, subject, text) {
    granted(() => this.#imports.mail.send({ to, subject, text }));
  }
}
