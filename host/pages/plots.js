// The last few minutes of throughput, latency and backlog, from one status to the next.

import { el, number, section } from "./dom.js";

const SPAN_MS = 120_000;
const SVG = "http://www.w3.org/2000/svg";

/** @typedef {Record<string, number>} Figures */

/** @type {Figures[]} */
const samples = [];
/** @type {{totals: Figures, buckets: number[]} | undefined} */
let last;

/** @type {(items: any[] | null, value: (item: any) => number) => number} */
const sum = (items, value) => (items ?? []).reduce((total, item) => total + value(item), 0);

/**
 * The bound of the bucket that this share of the events was done within.
 * @type {(bounds: number[], counts: number[], share: number) => number}
 */
function quantile(bounds, counts, share) {
  let left = share * sum(counts, Number);
  const place = counts.findIndex((count) => {
    left -= count;
    return count > 0 && left <= 0;
  });
  return place < 0 ? 0 : (bounds[place] ?? bounds[place - 1]);
}

/** @param {any} status */
export function sample(status) {
  const totals = {
    at: Date.now(),
    done: sum(status.plugins, (plugin) => plugin.done),
    failed: sum(status.plugins, ({ calls }) => sum(Object.values(calls), Number) - calls.done),
  };
  /** @type {{within_ms: number, count: number}[]} */
  const latency = status.latency;
  const [before, buckets] = [last, latency.map((bucket) => bucket.count)];
  if (before && totals.at - before.totals.at < 500) return;
  last = { totals, buckets };
  if (!before) return;

  // A restart takes the counts back to zero.
  /** @param {"done" | "failed"} name */
  const rate = (name) => (Math.max(totals[name] - before.totals[name], 0) * 1000) / (totals.at - before.totals.at);
  const counts = buckets.map((count, place) => Math.max(count - before.buckets[place], 0));
  const bounds = latency.map((bucket) => bucket.within_ms);
  samples.push({
    at: totals.at,
    done: rate("done"),
    failed: rate("failed"),
    p50: quantile(bounds, counts, 0.5),
    p99: quantile(bounds, counts, 0.99),
    waiting: status.waiting,
    queued: sum(status.broker, (link) => link.ready ?? 0),
    outbox: status.outbox,
  });
  while (samples[0].at < totals.at - SPAN_MS) samples.shift();
}

/**
 * @param {string} title
 * @param {[name: string, colour: string][]} lines
 */
function plot(title, lines) {
  const top = Math.max(1, ...samples.flatMap((figures) => lines.map(([name]) => figures[name])));
  const now = samples.at(-1);
  const span = Math.max((now?.at ?? 0) - (samples[0]?.at ?? 0), 10_000);
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 -3 100 106");
  svg.setAttribute("preserveAspectRatio", "none");
  for (const [name, colour] of [...lines].reverse()) {
    const line = svg.appendChild(document.createElementNS(SVG, "polyline"));
    const points = samples.map((at) => [100 - (100 * ((now?.at ?? 0) - at.at)) / span, 100 - (100 * at[name]) / top]);
    line.setAttribute("points", points.join(" "));
    line.classList.add(colour);
  }
  const figures = lines.map(([name, colour]) =>
    el("span", {}, el(`b.${colour}`, {}, number(now?.[name] ?? 0)), ` ${name}`),
  );
  const scale = el("small", {}, `0 to ${number(top)}, over the last ${Math.round(span / 1000)} s`);
  return section(title, el("div.figures", {}, ...figures), svg, scale);
}

export const plots = () =>
  el(
    "div.plots",
    {},
    plot("Calls a second", [
      ["done", "good"],
      ["failed", "bad"],
    ]),
    plot("Done within, ms", [
      ["p50", "blue"],
      ["p99", "warn"],
    ]),
    plot("Backlog", [
      ["waiting", "warn"],
      ["queued", "blue"],
      ["outbox", "soft"],
    ]),
  );
