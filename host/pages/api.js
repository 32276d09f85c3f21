// Calls the host, and asks the operator before anything is changed.

import { button, el, field, find, form } from "./dom.js";

const ANSWER_WITHIN_MS = 10_000;

/** @type {{rawJSON?: (text: string) => unknown}} */
const raw = /** @type {any} */ (JSON);

/**
 * Keeps the digits of a number that is too long to be exact.
 * @type {(key: string, value: unknown, context?: {source?: string}) => unknown}
 */
const exact = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context?.source
    ? (raw.rawJSON?.(context.source) ?? value)
    : value;

/**
 * Resolves to what was entered, or to nothing if the operator backs out.
 * @type {(question: string, verb: string, ...fields: HTMLElement[]) => Promise<Record<string, string> | undefined>}
 */
function ask(question, verb, ...fields) {
  const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
  return new Promise((resolve) => {
    /** @type {Record<string, string> | undefined} */
    let answer;
    /** @param {Record<string, string>} [values] */
    const close = (values) => {
      answer = values;
      dialog.close();
    };
    const cancel = button("Cancel", () => close());
    dialog.replaceChildren(el("h2", {}, question), form(close, ...fields, el("button", {}, verb), cancel));
    dialog.onclose = () => resolve(answer);
    dialog.showModal();
  });
}

/**
 * A body makes it a POST.
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${path}`, {
    headers: token ? { authorization: `Bearer ${token}` } : {},
    ...(body ? { method: "POST", body: JSON.stringify(body) } : { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) }),
  });
  const answer = JSON.parse(await response.text(), exact);
  if ((response.status === 401 || (response.status === 403 && token)) && !find("dialog[open]")) {
    const entered = await ask("This host needs its admin token", "Open", field("Token", "token", { type: "password" }));
    sessionStorage.setItem("token", entered?.token.trim().replace(/[^ -~]/g, "") ?? "");
    if (entered) return call(path, body);
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * Who and why go into the audit list.
 * @param {string} verb
 * @param {string} what
 * @param {string} path
 * @param {object} [body]
 * @param {(answer: any) => string} [told] What to say of the answer.
 */
export async function act(verb, what, path, body = {}, told = () => "done") {
  const by = field("Your name", "by", { value: localStorage.getItem("by") ?? "" });
  const note = await ask(`${verb} ${what}?`, verb, by, field("Why", "why", { autofocus: true }));
  if (!note) return;
  localStorage.setItem("by", note.by);
  const said = Object.assign(find("#said"), { hidden: false, textContent: `${verb} ${what}…` });
  const sent = call(path, { ...body, by: note.by || "the dashboard", why: note.why });
  said.textContent = `${verb} ${what}: ${await sent.then(told, (error) => error.message)}`;
}
