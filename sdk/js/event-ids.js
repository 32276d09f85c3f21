// Event IDs, which people write as "module:event" and the host passes as one number. The high 16 bits of the number
// are the module, and the low 16 bits are the event.

/**
 * Converts text such as "1:2", for module 1 and event 2, to a number.
 * @param {string} text
 */
export function parseEventId(text) {
  const match = /^(\d+):(\d+)$/.exec(text);
  const module = Number(match?.[1]);
  const event = Number(match?.[2]);
  if (!match || module > 0xffff || event > 0xffff) {
    throw new RangeError(`${text} is not an event ID such as 1:2`);
  }
  // A shift would give a signed result, which is negative for the modules from 32768 up.
  return module * 0x10000 + event;
}

/** @param {number} id */
export function formatEventId(id) {
  return `${moduleOf(id)}:${id & 0xffff}`;
}

/** @param {number} id */
export function moduleOf(id) {
  return id >>> 16;
}

/** An open alert is to be checked again. The meta field `alert` has its name. */
export const RECHECK = parseEventId("65535:3");

/** A timer is due. The meta field `timer` has its name. */
export const TIMER = parseEventId("65535:4");
