// A plugin's handlers, and the dispatch of each event to one of them.

import { parseJson } from "./encoding.js";
import { formatEventId, moduleOf, parseEventId, RECHECK, TIMER } from "./event-ids.js";
import { Reject } from "./failures.js";
import { decodeShape } from "./shapes.js";

/**
 * @typedef {import("./context.js").Context} Context
 * @typedef {import("andon:plugin/types@0.1.0").Subscription} Subscription
 */

/**
 * A handler as its author writes it, for data of the shape `S`.
 * @template S
 * @typedef {(data: import("./shapes.js").Decoded<S>, cx: Context) => void} Callback
 */

/**
 * A callback, wrapped so that it decodes the event's data itself.
 * @typedef {(cx: Context) => void} Handler
 */

/**
 * The handlers by selector. A selector is text such as "1:2", "1:*", "timer due" or "recheck late".
 * @type {Map<string, Handler>}
 */
const handlers = new Map();

/**
 * What the plugin tells the host about itself. `on`, `onRecheck` and `manifest` fill it in.
 * @type {import("andon:plugin/types@0.1.0").Manifest}
 */
export const pluginManifest = { version: "", subscriptions: [], defaults: [] };

/**
 * Subscribes a handler to events such as "1:2", or to a whole module with "1:*". An event whose data does not fit
 * `shape` is rejected, with the path of the field at fault.
 * @template S
 * @param {string | string[]} events
 * @param {S} shape
 * @param {Callback<S>} callback
 * @returns {Handler} For a test to pass to `deliver`.
 */
export function on(events, shape, callback) {
  const subscriptions = [events].flat().map(parseSubscription);
  pluginManifest.subscriptions.push(...subscriptions);
  return register(subscriptions.map(selectorOf), shape, callback);
}

/**
 * Handles the timers of this name, and those whose names continue with "/". For example, the handler for "due" also
 * gets the timer "due/line-2".
 * @template S
 * @param {string} name
 * @param {S} shape
 * @param {Callback<S>} callback
 */
export function onTimer(name, shape, callback) {
  // The host delivers a timer to the plugin that set it, with no subscription.
  return register([`timer ${name}`], shape, callback);
}

/**
 * Handles the rechecks of this plugin's open alerts of this name. The data is the alert, and the context has the
 * alert's key and state.
 * @param {string} name
 * @param {Callback<ObjectConstructor>} callback
 */
export function onRecheck(name, callback) {
  pluginManifest.subscriptions.push({ tag: "event", val: RECHECK });
  return register([`recheck ${name}`], Object, callback);
}

/**
 * Labels this version, and sets defaults for `rate`, `concurrency`, `order` or `retry`, written as in the config. The
 * operator's config overrides them.
 * @param {{version?: string, rate?: string, concurrency?: number, order?: string, retry?: string[]}} options
 */
export function manifest({ version = "", ...defaults }) {
  pluginManifest.version = version;
  pluginManifest.defaults = Object.entries(defaults).map(([name, value]) => [name, JSON.stringify(value)]);
}

/**
 * Calls the one handler whose selector matches the event most specifically.
 * @param {Context} cx
 */
export function dispatch(cx) {
  const { eventId, meta } = cx.event;
  for (const selector of matchingSelectors(eventId, meta)) {
    const handler = handlers.get(selector);
    if (handler) return handler(cx);
  }
  // A plugin that rechecks one of its alerts gets the rechecks of all of them. It may clear the others in some other
  // way, so a missing handler is no error.
  if (eventId === RECHECK) return;
  if (eventId === TIMER) throw new Reject(`there is no handler for the timer "${meta.get("timer") ?? ""}"`);
  throw new Reject(`there is no handler for ${formatEventId(eventId)}`);
}

/**
 * Returns the selectors that match an event, the most specific first.
 * @param {number} eventId
 * @param {Map<string, string>} meta
 */
function matchingSelectors(eventId, meta) {
  const selectors = [];
  if (eventId === TIMER) {
    const timer = meta.get("timer") ?? "";
    const prefix = timer.split("/")[0];
    selectors.push(`timer ${timer}`, `timer ${prefix}`);
  } else if (eventId === RECHECK) {
    selectors.push(`recheck ${meta.get("alert")}`);
  }
  selectors.push(formatEventId(eventId), `${moduleOf(eventId)}:*`);
  return selectors;
}

/**
 * @param {string} text An event such as "1:2", or a module such as "1:*".
 * @returns {Subscription}
 */
function parseSubscription(text) {
  if (text.endsWith(":*")) {
    const firstEvent = parseEventId(text.replace(/\*$/, "0"));
    return { tag: "module", val: moduleOf(firstEvent) };
  }
  return { tag: "event", val: parseEventId(text) };
}

/** @param {Subscription} subscription */
function selectorOf(subscription) {
  return subscription.tag === "module" ? `${subscription.val}:*` : formatEventId(subscription.val);
}

/**
 * @template S
 * @param {string[]} selectors
 * @param {S} shape
 * @param {Callback<S>} callback
 */
function register(selectors, shape, callback) {
  const duplicate = selectors.find((selector) => handlers.has(selector));
  if (duplicate) throw new Error(`${duplicate} has two handlers: call one from the other`);

  /** @type {Handler} */
  const handler = (cx) => {
    const data = decodeShape(parseJson(cx.event.data), shape, "data");
    const result = /** @type {unknown} */ (callback(data, cx));
    // The host does not wait for a promise, so the event would count as done even if the promise later failed.
    if (result instanceof Promise) {
      throw new Reject("a handler cannot be async: cx.http and the rest return their answers");
    }
  };
  for (const selector of selectors) {
    handlers.set(selector, handler);
  }
  return handler;
}
