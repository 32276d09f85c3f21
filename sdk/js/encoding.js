// Converts between values, JSON and UTF-8. An integer too large for a `number` to hold exactly is a `bigint`, so that
// an ID keeps every digit.

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** Every integer of up to 15 digits is exact as a `number`. */
const LONG_NUMBER = /\d{16}/;
const INTEGER = /^-?\d+$/;

/**
 * TypeScript's ES2023 library does not declare `JSON.rawJSON`.
 * @type {{rawJSON(text: string): unknown}}
 */
const jsonWithRaw = /** @type {any} */ (JSON);

/** @param {string} text */
export function encodeText(text) {
  return encoder.encode(text);
}

/** @param {Uint8Array} bytes */
export function decodeText(bytes) {
  return decoder.decode(bytes);
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  // A reviver is called for every value, so it is used only on text that may need it.
  const reviver = LONG_NUMBER.test(text) ? reviveBigInt : undefined;
  return JSON.parse(text, reviver);
}

/**
 * Returns "null" for a value that JSON cannot express, such as `undefined`.
 * @param {unknown} value
 */
export function stringifyJson(value) {
  return JSON.stringify(value, replaceBigInt) ?? "null";
}

/** @param {unknown} value */
export function encodeJson(value) {
  return encodeText(stringifyJson(value));
}

/** @param {Uint8Array} bytes */
export function decodeJson(bytes) {
  return parseJson(decodeText(bytes));
}

/**
 * Reads an integer again from its source text, if parsing it as a `number` may have rounded it.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function reviveBigInt(_key, value, context) {
  const mayBeRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  const source = context?.source ?? "";
  return mayBeRounded && INTEGER.test(source) ? BigInt(source) : value;
}

/**
 * Writes a `bigint` as a JSON number, where `JSON.stringify` alone would throw.
 * @param {string} _key
 * @param {unknown} value
 */
function replaceBigInt(_key, value) {
  return typeof value === "bigint" ? jsonWithRaw.rawJSON(`${value}`) : value;
}
