// Shows the page that the address names, afresh every second.

import { alerts } from "./alerts.js";
import { call } from "./api.js";
import { dead } from "./dead.js";
import { el, find, link, number, patch } from "./dom.js";
import { event } from "./event.js";
import { overview } from "./overview.js";
import { sample } from "./plots.js";
import { audit, switches } from "./switches.js";

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(query: Record<string, string>) => HTMLElement} [fixed] The part that is typed into, and so is drawn once.
 * @property {(query: Record<string, string>, status: any) => Promise<HTMLElement[]>} live
 */

const REFRESH_MS = 1000;
const PAGES = new Map(Object.entries({ overview, dead, event, alerts, switches, audit }));

let visit = 0;

/**
 * What has stopped, in words. It is empty if nothing has.
 * @param {{intake_stopped: string | null, stalled: {what: string, reason: string}[]}} status
 */
function stoppages({ intake_stopped, stalled }) {
  const intake = intake_stopped ? [`Intake is stopped: ${intake_stopped}`] : [];
  return [...intake, ...stalled.map(({ what, reason }) => `Stalled: ${what}: ${reason}`)].join(" · ");
}

/** @type {(current: Page, status?: any) => void} */
function showHeader(current, status) {
  const tabs = [...PAGES].map(([name, page]) => {
    const count = page === dead && status?.dead ? ` (${number(status.dead)})` : "";
    return Object.assign(link(page.title + count, name), { ariaCurrent: page === current ? "page" : null });
  });
  patch(find("nav"), tabs);
  if (!status) return;
  /** @type {any[]} */
  const parts = [...status.plugins, ...(status.broker ?? [])];
  const well = parts.every((part) => ["serving", "retired", "up"].includes(part.status ?? part.state) && !part.error);
  find("#lamp").className = stoppages(status) ? "bad" : well && !status.dead ? "good" : "warn";
  find("#service").textContent = status.service;
  document.title = `${status.service} · Andon`;
}

async function open() {
  const own = ++visit;
  const [, name, search] = /^#?([^?]*)(.*)/s.exec(location.hash) ?? [];
  const [page, query] = [PAGES.get(name) ?? overview, Object.fromEntries(new URLSearchParams(search))];
  const live = el("div.stack");
  find("main").replaceChildren(...(page.fixed ? [page.fixed(query)] : []), live);
  find("#said").hidden = true;
  showHeader(page);

  while (own === visit) {
    let trouble = "";
    try {
      const status = await call("status");
      sample(status);
      patch(live, await page.live(query, status));
      if (own === visit) showHeader(page, status);
      trouble = stoppages(status);
    } catch (error) {
      find("#lamp").className = "bad";
      trouble = `What this page shows is out of date: ${error instanceof Error ? error.message : error}`;
    }
    Object.assign(find("#trouble"), { hidden: !trouble, textContent: trouble });
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

addEventListener("hashchange", open);
open();
