// Batches, which apply one action to every run that matches a filter.
import { get, mutate, poll } from "../api.js";
import { consoleUrl, fill, h } from "../dom.js";
import { openDialog, select, valuesOf } from "../forms.js";
import { badge, button, card, empty, heading, loadInto, runLink, table, tag, time } from "../parts.js";
import { humanize, pluralize } from "../words.js";
import { CONSEQUENCES } from "./run-actions.js";

/** @param {Api["RunFilter"]} filter */
const conditions = (filter) =>
  h(
    "div.tags",
    {},
    Object.entries(filter).map(([name, value]) => tag(`${name} = ${value}`)),
  );

/** @type {(filter: Api["RunFilter"], onStarted: () => void) => void} */
export function openBatchDialog(filter, onStarted) {
  if (Object.keys(filter).every((name) => name === "includeTest")) {
    return openDialog({
      title: "Choose the runs first",
      content: h("p", {}, "A batch acts on every run that matches the filters, so it needs at least one."),
    });
  }
  const preview = h("div.stack", { role: "status" });
  /** @type {Api["BatchAction"] | undefined} */
  let previewed;
  /** @param {string} chosen */
  async function loadPreview(chosen) {
    const action = /** @type {Api["BatchAction"]} */ (chosen);
    const response = await mutate(["batches"], { action, filter, dryRun: true });
    const { count, complete, sample, skippedBecause } = /** @type {Api["Preview"]} */ (response);
    const skips = Object.entries(skippedBecause).map(([reason, runs]) =>
      h("p.muted", {}, `${pluralize(runs, "run")} left out: ${reason}.`),
    );
    previewed = action;
    return [
      h(
        "p",
        {},
        h("strong", {}, `This affects ${complete ? "" : "at least "}${pluralize(count, "run")}. `),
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
    loadInto(preview, () => loadPreview(valuesOf(/** @type {Element} */ (choice.closest("form"))).action)),
  );
  loadInto(preview, () => loadPreview("cancel"));
  /** @param {FormValues} values */
  function submit({ action }) {
    if (previewed !== action) throw new Error("Wait for the preview.");
    return mutate(["batches"], { action: previewed, filter }).then(onStarted);
  }
  openDialog({
    title: "Act on all that match",
    confirm: "Start the batch",
    danger: true,
    content: [conditions(filter), choice, preview],
    submit,
  });
}

/** @param {Visit} visit */
export async function batches({ signal }) {
  const container = card(null);
  /** @type {(batch: Api["Batch"]) => Child[]} */
  const row = ({ id, status, action, filter, done, skipped, by, startedAt }) => [
    badge(
      /** @type {Record<string, string>} */ ({ completed: "worked", stopped: "cancelled" })[status] ?? status,
      status,
    ),
    humanize(action),
    conditions(filter),
    done.toLocaleString(),
    skipped.toLocaleString(),
    by,
    time(startedAt),
    status === "running" &&
      h(
        "span",
        { "data-id": id },
        button("Stop", "operator", () => mutate(["batches", id, "stop"]).then(refresh)),
      ),
  ];
  const none = () =>
    empty("No batches", "Filter ", h("a", { href: consoleUrl(["runs"]) }, "the runs"), ", and act on all that match.");
  const columns = ["Status", "Action", "Filter", "Done", "Left out", "By", "Started", ""];
  const refresh = async () => fill(container, table(columns, (await get(["batches"])).batches.map(row), none()));
  await refresh();
  poll(signal, 1000, refresh);
  return [heading("Batches", "One action on many runs. A batch goes on after a restart."), container];
}
