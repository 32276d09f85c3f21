// Converts between JavaScript's values and the durations, SQL values and Redis replies of plugin.wit.

import { decodeText, parseJson, stringifyJson } from "./encoding.js";

/**
 * @typedef {import("andon:plugin/sql@0.1.0").Value} SqlValue
 * @typedef {import("andon:plugin/redis@0.1.0").Reply} RedisReply
 */

/**
 * Converts a delay to the unsigned 64-bit integer that the host takes. A negative delay is no delay.
 * @param {number} ms
 */
export function toDelayMs(ms) {
  return BigInt(Math.max(Math.round(ms), 0));
}

/**
 * @param {unknown} value
 * @returns {SqlValue}
 */
export function toSql(value) {
  if (value === null || value === undefined) return { tag: "null" };
  if (typeof value === "boolean") return { tag: "boolean", val: value };
  if (typeof value === "string") return { tag: "text", val: value };
  if (typeof value === "number") {
    if (Number.isSafeInteger(value)) return { tag: "integer", val: BigInt(value) };
    return { tag: "float", val: value };
  }
  if (typeof value === "bigint") {
    const fitsIn64Bits = BigInt.asIntN(64, value) === value;
    if (fitsIn64Bits) return { tag: "integer", val: value };
    return { tag: "decimal", val: `${value}` };
  }
  if (value instanceof Uint8Array) return { tag: "bytes", val: value };
  if (value instanceof Date) return { tag: "text", val: value.toISOString() };
  return { tag: "json", val: stringifyJson(value) };
}

/**
 * @param {SqlValue} value
 * @returns {any}
 */
export function fromSql(value) {
  switch (value.tag) {
    case "null":
      return null;
    case "integer":
      return fromInteger(value.val);
    case "json":
      return parseJson(value.val);
    default:
      return value.val;
  }
}

/** @param {RedisReply} reply */
export function fromRedis(reply) {
  switch (reply.tag) {
    case "nil":
      return null;
    case "integer":
      return fromInteger(reply.val);
    case "bytes":
      return decodeText(reply.val);
    case "items":
      return reply.val.map((item) => (item ? decodeText(item) : null));
  }
}

/**
 * Follows the rule for integers in JSON: a `number` where that is exact, and otherwise a `bigint`.
 * @param {bigint} integer
 * @returns {number | bigint}
 */
function fromInteger(integer) {
  return parseJson(`${integer}`);
}
