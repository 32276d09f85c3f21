// The three ways in which a handler can fail. The host discards a failed call's state, timers, emits and alerts.

/**
 * The event may succeed later. It spends an attempt and follows the retry schedule.
 * Any exception other than `Reject` and `Defer` has the same effect.
 */
export class Retry extends Error {}

/** The event can never succeed, and becomes a dead letter at once. */
export class Reject extends Error {}

/** The event is handled again after this many milliseconds, and spends no attempt. */
export class Defer extends Error {
  /** @param {number} ms */
  constructor(ms) {
    super(`deferred by ${ms} ms`);
    this.ms = ms;
  }
}
