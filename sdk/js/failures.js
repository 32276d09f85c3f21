// The three ways in which a handler can fail. Nothing that a failed call did inside Andon is kept.

/** May pass later: spends an attempt. Any other exception counts as this. */
export class Retry extends Error {}

/** Will never pass: a dead letter at once. */
export class Reject extends Error {}

/** Call again after this long, at no cost. */
export class Defer extends Error {
  /** @param {number} ms */
  constructor(ms) {
    super(`deferred by ${ms} ms`);
    this.ms = ms;
  }
}
