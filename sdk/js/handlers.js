// Which handler gets which event.

import { eventId } from "./context.js";
import { fit, parse } from "./data.js";
import { Reject } from "./failures.js";

/**
 * @typedef {import("./context.js").Context} Context
 * @typedef {(cx: Context) => void} Handler
 */

/**
 * @template S
 * @typedef {(data: import("./data.js").Fit<S>, cx: Context) => void} Body
 */

const [RECHECK, TIMER] = ["65535:3", "65535:4"].map(eventId);

/** @param {number} id */
const named = (id) => `${id >>> 16}:${id & 0xffff}`;

/** @type {Map<string, Handler>} */
const handlers = new Map();

/** @type {import("andon:plugin/types@0.1.0").Manifest} */
export const described = { version: "", subscriptions: [], defaults: [] };

/**
 * @template S
 * @param {string[]} choices
 * @param {S} shape
 * @param {Body<S>} body
 */
function register(choices, shape, body) {
  /** @type {Handler} */
  const handler = (cx) => {
    const result = /** @type {unknown} */ (body(fit(parse(cx.event.data), shape), cx));
    // Its failure would come after the call had counted as done.
    if (result instanceof Promise)
      throw new Reject("a handler cannot be async: cx.http and the rest return their answers");
  };
  const taken = choices.find((choice) => handlers.has(choice));
  if (taken) throw new Error(`${taken} has two handlers: call one from the other`);
  for (const choice of choices) handlers.set(choice, handler);
  return handler;
}

/**
 * Subscribes a handler to events such as "1:2", or to a whole module with "1:*".
 * @template S
 * @param {string | string[]} events
 * @param {S} shape
 * @param {Body<S>} body
 */
export function on(events, shape, body) {
  const choices = [events].flat().map((event) => {
    const id = eventId(event.replace(/:\*$/, ":0"));
    /** @type {import("andon:plugin/types@0.1.0").Subscription} */
    const wanted = event.endsWith("*") ? { tag: "module", val: id >>> 16 } : { tag: "event", val: id };
    described.subscriptions.push(wanted);
    return wanted.tag === "module" ? `${wanted.val}:*` : named(id);
  });
  return register(choices, shape, body);
}

/**
 * Handles the timers of this name, and those whose names go on with "/".
 * @template S
 * @param {string} name
 * @param {S} shape
 * @param {Body<S>} body
 */
export const onTimer = (name, shape, body) => register([`timer ${name}`], shape, body);

/**
 * Handles the rechecks of this plugin's open alerts of this name. The data is the alert.
 * @param {string} name
 * @param {Body<ObjectConstructor>} body
 */
export function onRecheck(name, body) {
  described.subscriptions.push({ tag: "event", val: RECHECK });
  return register([`recheck ${name}`], Object, body);
}

/**
 * Names this version, and suggests `rate`, `concurrency`, `order` or `retry`.
 * @param {{version?: string, rate?: string, concurrency?: number, order?: string, retry?: string[]}} options
 */
export function manifest({ version = "", ...defaults }) {
  described.version = version;
  described.defaults = Object.entries(defaults).map(([name, value]) => [name, JSON.stringify(value)]);
}

/**
 * The handler for the event's own ID or timer gets it, or else the one for its module.
 * @param {Context} cx
 */
export function dispatch(cx) {
  const { eventId: id, meta } = cx.event;
  const [timer, choices] = [meta.get("timer") ?? "", [named(id), `${id >>> 16}:*`]];
  if (id === TIMER) choices.unshift(`timer ${timer}`, `timer ${timer.split("/")[0]}`);
  if (id === RECHECK) choices.unshift(`recheck ${meta.get("alert")}`);
  const handler = choices.map((choice) => handlers.get(choice)).find(Boolean);
  if (handler) return handler(cx);
  if (id === TIMER) throw new Reject(`there is no handler for the timer "${timer}"`);
  // A plugin may clear an alert in some other way than on its recheck.
  if (id !== RECHECK) throw new Reject(`there is no handler for ${named(id)}`);
}
