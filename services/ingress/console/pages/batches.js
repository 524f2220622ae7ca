// Acting on all runs of a filter.
import { act, get, keepFresh } from "../api.js";
import { fill, h, pageAt } from "../dom.js";
import { ask, select, valuesOf } from "../forms.js";
import { badge, button, card, empty, heading, runLink, showIn, table, tag, time } from "../parts.js";
import { counted, titled } from "../words.js";
import { CONSEQUENCES } from "./run-actions.js";

/** @param {Api["RunFilter"]} filter */
const conditions = (filter) =>
  h(
    "div.tags",
    {},
    Object.entries(filter).map(([name, value]) => tag(`${name} = ${value}`)),
  );

/** @type {(filter: Api["RunFilter"], started: () => void) => void} */
export function askForBatch(filter, started) {
  if (Object.keys(filter).every((name) => name === "includeTest")) {
    return ask({
      title: "Choose the runs first",
      content: h("p", {}, "A batch acts on every run that matches the filters, so it needs at least one."),
    });
  }
  const preview = h("div.stack", { role: "status" });
  /** @type {Api["BatchAction"] | undefined} */
  let previewed;
  /** @param {string} chosen */
  async function look(chosen) {
    const action = /** @type {Api["BatchAction"]} */ (chosen);
    const answer = await act(["batches"], { action, filter, dryRun: true });
    const { count, complete, sample, skippedBecause } = /** @type {Api["Preview"]} */ (answer);
    const skips = Object.entries(skippedBecause).map(([why, runs]) =>
      h("p.muted", {}, `${counted(runs, "run")} left out: ${why}.`),
    );
    previewed = action;
    return [
      h(
        "p",
        {},
        h("strong", {}, `This affects ${complete ? "" : "at least "}${counted(count, "run")}. `),
        CONSEQUENCES[action],
      ),
      h("div.tags", {}, sample.map(runLink), count > sample.length && "…"),
      skips,
    ];
  }
  const choice = select("Action", "action", {
    cancel: "Cancel",
    terminate: "Terminate",
    rerun: "Re-run",
    reset: "Reset to the failed step",
    release: "Release after a restore",
  });
  choice.addEventListener("change", () =>
    showIn(preview, () => look(valuesOf(/** @type {Element} */ (choice.closest("form"))).action)),
  );
  showIn(preview, () => look("cancel"));
  /** @param {FormValues} values */
  function submit({ action }) {
    if (previewed !== action) throw new Error("Wait for the preview.");
    return act(["batches"], { action: previewed, filter }).then(started);
  }
  ask({
    title: "Act on all that match",
    confirm: "Start the batch",
    danger: true,
    content: [conditions(filter), choice, preview],
    submit,
  });
}

/** @param {Visit} visit */
export async function batches({ signal }) {
  const place = card(null);
  /** @type {(batch: Api["Batch"]) => Child[]} */
  const row = ({ id, status, action, filter, done, skipped, by, startedAt }) => [
    badge(
      /** @type {Record<string, string>} */ ({ completed: "worked", stopped: "cancelled" })[status] ?? status,
      status,
    ),
    titled(action),
    conditions(filter),
    done.toLocaleString(),
    skipped.toLocaleString(),
    by,
    time(startedAt),
    status === "running" &&
      h(
        "span",
        { "data-id": id },
        button("Stop", "operator", () => act(["batches", id, "stop"]).then(refresh)),
      ),
  ];
  const none = () =>
    empty("No batches", "Filter ", h("a", { href: pageAt(["runs"]) }, "the runs"), ", and act on all that match.");
  const columns = ["Status", "Action", "Filter", "Done", "Left out", "By", "Started", ""];
  const refresh = async () => fill(place, table(columns, (await get(["batches"])).batches.map(row), none()));
  await refresh();
  keepFresh(signal, 1000, refresh);
  return [heading("Batches", "One action on many runs. A batch goes on after a restart."), place];
}
