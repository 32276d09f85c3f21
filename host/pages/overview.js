// The plots, the plugins, the queues and the hosts.

import { act } from "./api.js";
import { button, buttons, el, link, number, section, table } from "./dom.js";
import { plots } from "./plots.js";

/** @type {Record<string, string>} */
const COLOURS = { serving: "good", up: "good", paused: "warn", loading: "warn", connecting: "warn", retired: "soft" };

/** @param {string} word */
const lamp = (word) => el(`span.${COLOURS[word] ?? "bad"}`, {}, `●\u00a0${word.replace("_", "\u00a0")}`);

/** @type {(value: number, max: number, unit: string) => HTMLElement} */
function use(value, max, unit) {
  const meter = el("meter", { max, low: max * 0.6, high: max * 0.9, optimum: 0, value });
  return el("div.whole", {}, `${number(value)} of ${number(max)} ${unit}`, meter);
}

/** @param {any} plugin */
function pluginRow({ name, version, label, status, done, waiting, dead, previous, error, limits, used }) {
  /** @type {(verb: string, order: string) => HTMLElement} */
  const order = (verb, order) => button(verb, () => act(verb, name, `plugins/${encodeURIComponent(name)}/${order}`));
  return [
    el("b", {}, name),
    el("span.whole", { title: version ?? "" }, version?.slice(0, 8), " ", el("small", {}, label)),
    el("div", {}, lamp(status), error && el("div.bad", {}, error)),
    number(done),
    number(waiting),
    dead ? link(number(dead), "dead", { plugin: name }) : 0,
    limits && use(used.longest_call_ms, limits.timeout_ms, "ms"),
    limits && use(used.largest_instance_bytes / 2 ** 20, limits.memory_bytes / 2 ** 20, "MiB"),
    limits && use(used.running, limits.concurrency, ""),
    buttons(
      limits && (["paused", "runaway"].includes(status) ? order("Resume", "resume") : order("Pause", "pause")),
      limits && previous && order("Roll back", "rollback"),
    ),
  ];
}

/** @param {any} queue */
const queueRow = ({ name, role, host, state, reason, messages, ready }) => [
  el("span", {}, name, " ", el("small", {}, host)),
  role,
  el("span", {}, lamp(state), " ", reason),
  number(messages),
  ready === null ? "" : number(ready),
];

/** @param {any} host */
const hostRow = ({ name, partitions, intake_stopped, differs }) => [
  name,
  partitions,
  intake_stopped ? el("span.bad", {}, intake_stopped) : lamp("up"),
  el(
    "span.warn",
    {},
    Object.entries(differs)
      .map(([plugin, version]) => `${plugin} ${version ?? "missing"}`)
      .join(", "),
  ),
];

/** @type {import("./main.js").Page} */
export const overview = {
  title: "Overview",
  async live(_, { plugins, broker, hosts }) {
    const headings = [
      "Plugin",
      "Version",
      "Status",
      "Done",
      "Waiting",
      "Dead",
      "Longest call",
      "Memory",
      "Running",
      "",
    ];
    const noQueues = broker ? "No queue is in use." : "This service runs with no broker.";
    return [
      plots(),
      section("Plugins", table(headings, plugins.map(pluginRow), "Put a .wasm file into the plugins folder.")),
      section(
        "Queues",
        table(["Queue", "Role", "State", "Messages", "In the broker"], (broker ?? []).map(queueRow), noQueues),
      ),
      ...(hosts
        ? [section("Hosts", table(["Host", "Partitions", "Intake", "Versions that differ"], hosts.map(hostRow), ""))]
        : []),
    ];
  },
};
