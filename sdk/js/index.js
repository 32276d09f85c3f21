// Write Andon plugins in JavaScript. A handler's shape is its decoder, any exception retries, and `Reject` gives up.

export { Context } from "./context.js";
export { optional } from "./data.js";
export { Defer, Reject, Retry } from "./failures.js";
export { manifest, on, onRecheck, onTimer } from "./handlers.js";
