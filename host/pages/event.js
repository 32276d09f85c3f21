// One event's life, by its uid.

import { call } from "./api.js";
import { address, el, eventId, field, form, json, link, section, table, time } from "./dom.js";

/** @param {any} step */
function stepRow({ at, step, plugin, attempt, source, destination, cause, reason, until, by, why, emitted = [] }) {
  const parts = [
    source && `from ${source}`,
    destination,
    cause,
    reason,
    until && `due ${time(until)}`,
    by && `by ${by}`,
    why,
  ];
  const emits = emitted.map((/** @type {any} */ { event_id, uid }) =>
    el("div", {}, link(`emitted ${eventId(event_id)}`, "event", { uid })),
  );
  return [time(at), step.replace("_", " "), plugin, attempt, el("div", {}, parts.filter(Boolean).join(", "), ...emits)];
}

/** @param {any} life */
const show = ({ events, steps, dead }) => [
  section(
    "Its life",
    table(["At", "Step", "Plugin", "Attempt", ""], steps.map(stepRow), "The history no longer holds it."),
    ...dead.map((/** @type {any} */ { id }) => el("div", {}, link(`It is dead letter ${id} now.`, "dead", { id }))),
  ),
  section("As it arrived", ...events.map(json)),
];

/** @type {import("./main.js").Page} */
export const event = {
  title: "Trace",
  fixed({ uid = "" }) {
    const search = form(
      (values) => location.assign(address("event", values)),
      field("Uid", "uid", { value: uid, required: true }),
      el("button", {}, "Trace"),
    );
    return section("An event's life", search);
  },
  live: async ({ uid }) =>
    uid ? call(`events/${encodeURIComponent(uid)}`).then(show, (error) => [section(error.message)]) : [],
};
