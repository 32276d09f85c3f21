// What a handler knows about its event, and all that it can do.

import { decodeJson, decodeText, encodeJson, encodeText, parseJson } from "./encoding.js";
import { parseEventId } from "./event-ids.js";
import { Reject, Retry } from "./failures.js";
import { fromRedis, fromSql, toDelayMs, toSql } from "./values.js";

/**
 * The host's functions, as plugin.wit declares them. In a test, testing.js provides them.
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
 * @typedef {object} AlertOptions
 * @property {string[]} [to] The people or groups to tell, in place of each channel's default recipients.
 * @property {unknown} [data] Details for a channel's template, and for the alert's recheck.
 */

/**
 * A handler's access to its event and to the host.
 *
 * State, timers, emitted events and alerts belong to the event's tenant and key. Changes to them are committed only if
 * the handler succeeds. Using state on an event without a key rejects the event.
 */
export class Context {
  #imports;

  /**
   * @param {import("andon:plugin/types@0.1.0").Event} event
   * @param {Imports} imports
   */
  constructor(event, imports) {
    this.#imports = imports;
    /**
     * The event that is being handled. Its `uid` is the same on every delivery, so it can serve as an idempotency key.
     * Its `data` is the JSON text exactly as it was sent.
     */
    this.event = {
      ...event,
      timeMs: Number(event.timeMs),
      meta: new Map(event.meta),
      data: decodeText(event.data),
    };
  }

  /**
   * Reads a state value.
   * @param {string} name
   * @returns {any} `undefined` if there is no such value.
   */
  get(name) {
    const value = this.#imports.state.get(name);
    return value && decodeJson(value);
  }

  /**
   * Stores a state value as JSON, replacing any value of that name.
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.#imports.state.set(name, encodeJson(value));
  }

  /**
   * Removes a state value, if there is one of that name.
   * @param {string} name
   */
  delete(name) {
    this.#imports.state.delete(name);
  }

  /**
   * Schedules a call of the `onTimer(name)` handler, with `data`, after `ms` milliseconds. If this key already has a
   * timer of that name, it is replaced.
   * @param {string} name
   * @param {number} ms
   * @param {unknown} [data]
   */
  setTimer(name, ms, data) {
    this.#imports.timers.set(name, toDelayMs(ms), encodeJson(data));
  }

  /**
   * Cancels a timer, even one that is already due but has not been handled yet.
   * @param {string} name
   */
  cancelTimer(name) {
    this.#imports.timers.cancel(name);
  }

  /**
   * Emits an event such as "2:1", in this event's tenant. It has this event's key unless `key` is given. Pass
   * `key: ""` for no key.
   * @param {string} event
   * @param {unknown} [data]
   * @param {{key?: string, meta?: Record<string, string>, delayMs?: number}} [options]
   */
  emit(event, data, { key = this.event.key, meta = {}, delayMs = 0 } = {}) {
    this.#imports.bus.emit({
      eventId: parseEventId(event),
      key,
      meta: Object.entries(meta),
      delayMs: toDelayMs(delayMs),
      data: encodeJson(data),
    });
  }

  /**
   * Raises a notice, which is reported once and needs no clearing.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  notice(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "notice", name, text, to, data: encodeJson(data) });
  }

  /**
   * Raises a warning, which stays open until it is cleared.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  warning(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "warning", name, text, to, data: encodeJson(data) });
  }

  /**
   * Raises an alarm, which stays open until it is cleared.
   * @param {string} name
   * @param {string} text
   * @param {AlertOptions} [options]
   */
  alarm(name, text, { to = [], data } = {}) {
    this.#imports.alerts.raise({ level: "alarm", name, text, to, data: encodeJson(data) });
  }

  /**
   * Clears the alert of that name. Does nothing if no such alert is open.
   * @param {string} name
   * @param {string} [by] The person who clears it.
   */
  clear(name, by) {
    this.#imports.alerts.clear(name, by);
  }

  /**
   * Returns whether this key has an open alert of that name.
   * @param {string} name
   */
  isOpen(name) {
    return this.#imports.alerts.isOpen(name);
  }

  /**
   * Reads one of this plugin's settings, or returns `fallback` if it is not set. If `fallback` is given and is not a
   * string, the setting is parsed as JSON.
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
      return parseJson(text);
    } catch {
      // The parser's own message may quote the text, which may be a secret.
      const reason = `it is not JSON, and its default is of type ${typeof fallback}`;
      throw new Retry(`the setting "${name}" does not fit: ${reason}`);
    }
  }

  /**
   * Writes a line to the host's log. The line is kept even if the handler fails.
   * @param {unknown} message
   * @param {import("andon:plugin/host@0.1.0").Level} [level]
   */
  log(message, level = "info") {
    this.#imports.host.log(level, `${message}`);
  }

  /**
   * Sends a request and returns the response, whatever its status. Throws `Retry` if no response comes, or if the
   * origin is not in `allow_http`. The request is sent again if the event is retried.
   * @param {string} method
   * @param {string} url
   * @param {{headers?: Record<string, string>, body?: string | Uint8Array, json?: unknown}} [options]
   */
  http(method, url, { headers = {}, body = "", json } = {}) {
    const requestHeaders = new Map(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
    let content = body;
    if (json !== undefined) {
      content = encodeJson(json);
      if (!requestHeaders.has("content-type")) requestHeaders.set("content-type", "application/json");
    }
    const request = {
      method,
      url,
      headers: [...requestHeaders],
      body: typeof content === "string" ? encodeText(content) : content,
    };
    const response = callHost(() => this.#imports.http.send(request));
    return wrapResponse(response);
  }

  /**
   * Runs a statement, in which each `?` stands for a parameter. A handler's statements on one database are one
   * transaction, which is committed only if the handler succeeds.
   *
   * Returns each row as an object by column name, with decimals as strings, and how many rows the statement matched.
   * @param {string} database
   * @param {string} statement
   * @param {unknown[]} params
   */
  sql(database, statement, ...params) {
    const result = callHost(() => this.#imports.sql.run(database, statement, params.map(toSql)));
    const rows = result.rows.map((row) => {
      const fields = row.map((value, index) => [result.columns[index], fromSql(value)]);
      return Object.fromEntries(fields);
    });
    return { rows, affected: Number(result.affected) };
  }

  /**
   * Runs one command at once, such as `cx.redis("cache", "DEL", "profile:7")`.
   * @param {string} server
   * @param {(string | number | bigint | Uint8Array)[]} words
   * @returns {any} `null`, a number, a string, or a list of strings and nulls.
   */
  redis(server, ...words) {
    const command = words.map((word) => (word instanceof Uint8Array ? word : encodeText(`${word}`)));
    const reply = callHost(() => this.#imports.redis.command(server, command));
    return fromRedis(reply);
  }

  /**
   * Sends a plain-text mail at once. It is sent again if the event is retried.
   * @param {string[]} to
   * @param {string} subject
   * @param {string} text
   */
  mail(to, subject, text) {
    callHost(() => this.#imports.mail.send({ to, subject, text }));
  }
}

/**
 * Calls a host function that can fail, and throws its error as a handler's failure. A permanent refusal becomes
 * `Reject`, and any other error becomes `Retry`.
 * @template T
 * @param {() => T} call
 */
function callHost(call) {
  try {
    return call();
  } catch (error) {
    // The bindings put the host's error in `payload`. An exception without one did not come from the host.
    const payload = /** @type {{payload?: {tag: string, val: string}}} */ (error).payload;
    if (!payload) throw error;
    if (payload.tag === "refused") throw new Reject(payload.val);
    throw new Retry(payload.val);
  }
}

/**
 * Adds methods for reading a response.
 * @param {import("andon:plugin/http@0.1.0").Response} raw
 */
function wrapResponse(raw) {
  const response = {
    ...raw,
    headers: new Map(raw.headers),
    /** Returns the body as text. */
    text: () => decodeText(raw.body),
    /** Parses the body as JSON. */
    json: () => decodeJson(raw.body),
    /** Returns the response if its status is 2xx, and otherwise throws `Retry`. */
    success() {
      if (raw.status < 200 || raw.status >= 300) throw new Retry(`the server answered ${raw.status}`);
      return response;
    },
  };
  return response;
}
