// Between JSON and JavaScript's values. A whole number too large to be exact is a bigint.

import { Reject } from "./failures.js";

const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];
const LONG_NUMBER = /\d{16}/;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i;

/** @param {string} text */
export const encode = (text) => encoder.encode(text);

/** @param {Uint8Array} bytes */
export const decode = (bytes) => decoder.decode(bytes);

/** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
    ? BigInt(context?.source ?? "")
    : value;

/**
 * @param {string} text
 * @returns {any}
 */
export const parse = (text) => JSON.parse(text, LONG_NUMBER.test(text) ? exact : undefined);

/** @type {{rawJSON(text: string): unknown}} */
const raw = /** @type {any} */ (JSON);

/** @param {unknown} value */
export const stringify = (value) =>
  JSON.stringify(value, (_, part) => (typeof part === "bigint" ? raw.rawJSON(`${part}`) : part)) ?? "null";

/** @template S */
class Optional {
  /** @param {S} shape */
  constructor(shape) {
    this.optional = shape;
  }
}

/**
 * A field that may be null or missing.
 * @template S
 * @param {S} shape
 */
export const optional = (shape) => new Optional(shape);

/**
 * The type of what fits a shape.
 * @template S
 * @typedef {S extends NumberConstructor ? number
 *   : S extends StringConstructor ? string
 *   : S extends BooleanConstructor ? boolean
 *   : S extends BigIntConstructor ? bigint
 *   : S extends ObjectConstructor ? any
 *   : S extends Optional<infer T> ? Fit<T> | undefined
 *   : S extends (infer T)[] ? Fit<T>[]
 *   : {[Name in keyof S]: Fit<S[Name]>}} Fit
 */

/**
 * A shape is `Number`, `String`, `Boolean`, `BigInt`, `Object` for anything, `optional(shape)`, `[shape]`, or an
 * object of shapes. A number may also come as text. What does not fit is rejected, with the path of the field at fault.
 * @param {any} value
 * @param {any} shape
 * @returns {any}
 */
export function fit(value, shape, path = "data") {
  /** @param {string} wanted */
  const misfit = (wanted) => {
    const found = value === undefined ? "nothing" : stringify(value).slice(0, 60);
    throw new Reject(`the data does not fit: ${path}: expected ${wanted}, found ${found}`);
  };
  if (shape === Object) return value;
  if (shape instanceof Optional) return (value ?? null) === null ? undefined : fit(value, shape.optional, path);
  if ((shape === Number || shape === BigInt) && typeof value === "string" && NUMBER.test(value))
    return fit(parse(value), shape, path);
  if (shape === BigInt && Number.isSafeInteger(value)) return BigInt(value);
  if (typeof shape === "function") {
    const type = shape.name.toLowerCase();
    return typeof value === type ? value : misfit(`a ${type}`);
  }
  if (Array.isArray(shape)) {
    return Array.isArray(value) ? value.map((item, n) => fit(item, shape[0], `${path}[${n}]`)) : misfit("a list");
  }
  if (typeof value !== "object" || value === null || Array.isArray(value)) misfit("an object");
  for (const name of Object.keys(shape)) value[name] = fit(value[name], shape[name], `${path}.${name}`);
  return value;
}
