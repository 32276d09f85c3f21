// What operators have turned off, and the audit list of all that they have done.

import { act, call } from "./api.js";
import { button, el, eventId, field, form, section, table, time } from "./dom.js";

/** @type {(on: boolean, choice: {tenant?: string | null, event_id?: string, alert?: string}) => Promise<void>} */
function flip(on, choice) {
  const what = choice.alert ? `the alert ${choice.alert}` : `event ${choice.event_id}`;
  return act(on ? "Turn on" : "Turn off", `${what} for ${choice.tenant ?? "every tenant"}`, "switches", {
    on,
    ...choice,
  });
}

/** @type {(label: string, name: string, verb: string) => HTMLElement} */
const turnOff = (label, name, verb) =>
  form(
    (values) => flip(false, { ...values, tenant: values.tenant || null }),
    field(label, name, { required: true }),
    field("Tenant, or empty for all", "tenant"),
    el("button", {}, verb),
  );

/** @param {any} item */
function switchRow({ tenant, event_id, alert }) {
  const choice = alert === null ? { event_id: eventId(event_id) } : { alert };
  const what = alert === null ? `event ${eventId(event_id)} is off` : `alert ${alert} is muted`;
  return [what, tenant ?? el("span.soft", {}, "all"), button("Turn on", () => flip(true, { tenant, ...choice }))];
}

/** @type {import("./main.js").Page} */
export const switches = {
  title: "Switches",
  fixed: () =>
    section(
      "Turn something off",
      el(
        "div.stack",
        {},
        turnOff("Event, such as 1:2", "event_id", "Turn off"),
        turnOff("Alert name", "alert", "Mute"),
      ),
    ),
  live: async () => [
    section("Off now", table(["What", "Tenant", ""], (await call("switches")).items.map(switchRow), "Nothing is off.")),
  ],
};

/** @param {any} deed */
const deedRow = ({ at, by, action, subject, count, why }) => [time(at), by, action, subject, count, why];

/** @type {import("./main.js").Page} */
export const audit = {
  title: "Audit",
  async live() {
    const rows = (await call("audit?limit=200")).items.map(deedRow);
    return [
      section("The latest", table(["At", "By", "Action", "Subject", "Count", "Why"], rows, "Nothing has been done.")),
    ];
  },
};
