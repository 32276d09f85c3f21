// Open alerts as a board for a wall: alarms first, and the newest of each level first. `#alerts?tenant=T` shows one tenant's.

import { act, call } from "./api.js";
import { button, el, number } from "./dom.js";

const MOST_TILES = 200;
const MOST_READ = 10_000;

/** @param {string} since */
function age(since) {
  const minutes = Math.max(Math.floor((Date.now() - Date.parse(since)) / 60_000), 0);
  if (minutes < 120) return minutes ? `${minutes} min` : "just now";
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}

/** @param {any} alert */
const tile = ({ id, level, name, tenant, key, text, raised_at }) =>
  el(
    `article.${level}`,
    {},
    el("h2", {}, key ?? name),
    el("p", {}, text),
    el(
      "footer",
      {},
      el("span", {}, [level, name, tenant, age(raised_at)].filter(Boolean).join(" · ")),
      button("Clear", () => act("Clear", [name, key].filter(Boolean).join(" on "), `alerts/${id}/clear`)),
    ),
  );

/** @type {import("./main.js").Page} */
export const alerts = {
  title: "Alerts",
  async live(filter) {
    /** @type {{items: any[], next: string | null}} */
    const { items, next } = await call(`alerts?${new URLSearchParams({ ...filter, limit: `${MOST_READ}` })}`);
    if (items.length === 0) return [el("div.calm", {}, "No open alerts")];
    items.sort((one, other) => one.level.localeCompare(other.level) || other.id - one.id);
    const hidden = items.splice(MOST_TILES).length;
    const more = hidden || next ? [el("h1.bad", {}, `and ${next ? "over " : ""}${number(hidden)} more`)] : [];
    return [...more, el("div.board", {}, ...items.map(tile))];
  },
};
