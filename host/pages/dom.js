// Builds the page. Text only ever becomes a text node, so nothing in an event can be markup.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @param {string} name A tag, and its classes after dots.
 * @param {Record<string, unknown>} [properties]
 * @param {Child[]} children
 */
export function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), { className: classes.join(" ") }, properties);
  element.append(
    ...children.flatMap((child) => (child || child === 0 ? [child instanceof Node ? child : `${child}`] : [])),
  );
  return element;
}

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Keeps each node that is the same, so that a refresh takes no selection, focus or click away.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  wanted.forEach((node, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.appendChild(node);
    else if (
      old instanceof HTMLElement &&
      node instanceof HTMLElement &&
      old.cloneNode().isEqualNode(node.cloneNode())
    ) {
      old.onclick = node.onclick;
      patch(old, [...node.childNodes]);
    } else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const section = (title, ...children) => el("section", {}, el("h2", {}, title), ...children);

/** @type {(headings: string[], rows: Child[][], ifEmpty: string) => HTMLElement} */
export function table(headings, rows, ifEmpty) {
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell)));
  if (rows.length === 0) return el("div.soft", {}, ifEmpty);
  return el("table", {}, row("th", headings), ...rows.map((cells) => row("td", cells)));
}

/** @type {(label: string, onclick: () => unknown) => HTMLElement} */
export const button = (label, onclick) => el("button", { type: "button", onclick }, label);

/** @type {(...children: Child[]) => HTMLElement} */
export const buttons = (...children) => el("div.buttons", {}, ...children);

/** @type {(label: string, name: string, properties?: Record<string, unknown>) => HTMLElement} */
export const field = (label, name, properties = {}) => el("label", {}, label, el("input", { name, ...properties }));

/** @type {(submit: (values: Record<string, string>) => unknown, ...children: Child[]) => HTMLElement} */
export function form(submit, ...children) {
  const element = /** @type {HTMLFormElement} */ (el("form", {}, ...children));
  element.onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, `${value}`])));
  };
  return element;
}

/** @type {(page: string, query?: Record<string, string>) => string} */
export const address = (page, query = {}) => `#${page}?${new URLSearchParams(query)}`;

/** @type {(label: Child, page: string, query?: Record<string, string>) => HTMLElement} */
export const link = (label, page, query) => el("a", { href: address(page, query) }, label);

/** @param {number} value */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @param {number | null} id */
export const eventId = (id) => (id === null ? "" : `${id >>> 16}:${id & 0xffff}`);

/** @param {string} rfc3339 */
export const time = (rfc3339) => new Date(rfc3339).toLocaleString("sv");

/** @param {unknown} value */
export const json = (value) => el("pre", {}, JSON.stringify(value, null, 2));
