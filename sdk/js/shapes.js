// Checks an event's data against the shape that its handler declares.
//
// A shape is `Number`, `String`, `Boolean`, `BigInt`, `Object` for anything, `optional(shape)`, `[shape]` for a list,
// or an object of shapes. Many producers write a number as text, such as "212.5", so that is accepted too.

import { parseJson, stringifyJson } from "./encoding.js";
import { Reject } from "./failures.js";

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i;

/** @template S */
class Optional {
  /** @param {S} shape */
  constructor(shape) {
    this.optional = shape;
  }
}

/**
 * Marks a field that may be null or missing. The handler then gets `undefined` for it.
 * @template S
 * @param {S} shape
 */
export const optional = (shape) => new Optional(shape);

/**
 * The type of the data that a handler with the shape `S` gets.
 * @template S
 * @typedef {S extends NumberConstructor ? number
 *   : S extends StringConstructor ? string
 *   : S extends BooleanConstructor ? boolean
 *   : S extends BigIntConstructor ? bigint
 *   : S extends ObjectConstructor ? any
 *   : S extends Optional<infer T> ? Decoded<T> | undefined
 *   : S extends (infer T)[] ? Decoded<T>[]
 *   : {[Name in keyof S]: Decoded<S[Name]>}} Decoded
 */

/**
 * Returns a parsed JSON value as its shape describes it. Throws `Reject` if it does not fit.
 * @param {any} value
 * @param {any} shape
 * @param {string} path Where the value is, such as `data.parts[1]`, for the error.
 * @returns {any}
 */
export function decodeShape(value, shape, path) {
  if (shape === Object) return value;
  if (shape instanceof Optional) {
    if (value === null || value === undefined) return undefined;
    return decodeShape(value, shape.optional, path);
  }
  if (typeof shape === "function") return decodePrimitive(value, shape, path);
  if (Array.isArray(shape)) return decodeList(value, shape[0], path);
  return decodeObject(value, shape, path);
}

/**
 * @param {unknown} value
 * @param {NumberConstructor | StringConstructor | BooleanConstructor | BigIntConstructor} shape
 * @param {string} path
 * @returns {unknown}
 */
function decodePrimitive(value, shape, path) {
  const expectsNumber = shape === Number || shape === BigInt;
  if (expectsNumber && typeof value === "string" && JSON_NUMBER.test(value)) {
    return decodePrimitive(parseJson(value), shape, path);
  }
  if (shape === BigInt && typeof value === "number" && Number.isSafeInteger(value)) {
    return BigInt(value);
  }
  const expectedType = shape.name.toLowerCase();
  if (typeof value !== expectedType) throw typeMismatch(path, `a ${expectedType}`, value);
  return value;
}

/**
 * @param {unknown} value
 * @param {unknown} itemShape
 * @param {string} path
 */
function decodeList(value, itemShape, path) {
  if (!Array.isArray(value)) throw typeMismatch(path, "a list", value);
  return value.map((item, index) => decodeShape(item, itemShape, `${path}[${index}]`));
}

/**
 * Decodes the object in place, so that it keeps the fields that the shape does not name.
 * @param {any} value
 * @param {Record<string, unknown>} shape
 * @param {string} path
 */
function decodeObject(value, shape, path) {
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  if (!isObject) throw typeMismatch(path, "an object", value);
  for (const name of Object.keys(shape)) {
    value[name] = decodeShape(value[name], shape[name], `${path}.${name}`);
  }
  return value;
}

/**
 * @param {string} path
 * @param {string} expected
 * @param {unknown} value
 */
function typeMismatch(path, expected, value) {
  const found = value === undefined ? "nothing" : stringifyJson(value).slice(0, 60);
  return new Reject(`the data does not fit: ${path}: expected ${expected}, found ${found}`);
}
