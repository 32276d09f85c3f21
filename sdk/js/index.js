// Write Andon plugins in JavaScript.
//
// A plugin is a set of handlers, which `on` subscribes to events. A handler takes the event's data, checked against a
// shape, and a `Context`. If it throws `Reject`, the event becomes a dead letter. If it throws `Defer`, the event is
// handled again later. Any other exception is a failed attempt, and is retried.

export { Context } from "./context.js";
export { Defer, Reject, Retry } from "./failures.js";
export { manifest, on, onRecheck, onTimer } from "./handlers.js";
export { optional } from "./shapes.js";
