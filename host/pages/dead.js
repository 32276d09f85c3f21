// Dead letters: by plugin and cause, then those of one group, then one whole.

import { act, call } from "./api.js";
import { button, buttons, el, eventId, json, link, number, section, table, time } from "./dom.js";

const PAGE_ROWS = 50;

/** @type {(what: string, choice: object) => HTMLElement} */
function actions(what, choice) {
  /** @param {any} answer */
  const replayed = ({ replayed, skipped, switched_off = 0 }) =>
    [
      `${replayed} replayed`,
      switched_off > 0 && `${switched_off} skipped: the event is switched off`,
      skipped > switched_off && `${skipped - switched_off} skipped: still unreadable, or no plugin subscribes`,
    ]
      .filter(Boolean)
      .join("; ");
  return buttons(
    button("Replay", () => act("Replay", what, "dead/replay", choice, replayed)),
    button("Discard", () => act("Discard", what, "dead/discard", choice, (answer) => `${answer.discarded} discarded`)),
  );
}

/** @param {any} group */
const groupRow = ({ plugin, cause, count }) => [
  link(cause, "dead", { plugin, cause }),
  plugin || el("span.soft", {}, "none"),
  number(count),
  actions(`every "${cause}" dead letter of ${plugin || "no plugin"}`, { plugin, cause }),
];

/** @type {(letter: any, filter: Record<string, string>) => import("./dom.js").Child[]} */
const letterRow = ({ id, at, event_id, uid, tenant, key, reason }, filter) => [
  link(id, "dead", { ...filter, id }),
  time(at),
  eventId(event_id),
  uid && link(uid, "event", { uid }),
  tenant,
  key,
  reason.slice(0, 200),
  actions(`dead letter ${id}`, { ids: [id] }),
];

/** @param {any} letter */
const whole = ({ id, plugin, version, cause, reason, attempted_at, backtrace, event, message }) =>
  section(
    `Dead letter ${id}`,
    el("pre.bad", {}, `${cause}: ${reason}`),
    plugin && el("pre.soft", {}, `${plugin} ${version ?? ""}, tried at ${attempted_at.map(time).join(", ")}`),
    json(event ?? message),
    backtrace && el("pre.soft", {}, backtrace),
  );

/** @type {import("./main.js").Page} */
export const dead = {
  title: "Dead letters",
  async live({ id, ...filter }) {
    /** @type {any[]} */
    const groups = (await call("dead/groups")).items;
    groups.sort((one, other) => one.cause.localeCompare(other.cause));
    const parts = [
      section(
        "By cause",
        table(["Cause", "Plugin", "Letters", ""], groups.map(groupRow), "There are no dead letters."),
      ),
    ];
    if (id) parts.push(await call(`dead/${encodeURIComponent(id)}`).then(whole, (error) => section(error.message)));
    if ("plugin" in filter) {
      const { items, next } = await call(`dead?${new URLSearchParams({ ...filter, limit: `${PAGE_ROWS}` })}`);
      const rows = items.map((/** @type {any} */ letter) => letterRow(letter, filter));
      const letters = table(["Id", "At", "Event", "Uid", "Tenant", "Key", "Reason", ""], rows, "None is left.");
      const title = [filter.plugin || "No plugin", filter.cause].filter(Boolean).join(", ");
      parts.push(section(title, letters, next && link("Later ones", "dead", { ...filter, after: next })));
    }
    return parts;
  },
};
