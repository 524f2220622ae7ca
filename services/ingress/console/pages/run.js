// The page of a single run, which shows what the run is waiting for and what it has done.
import { can, get, poll } from "../api.js";
import { consoleUrl, fill, h } from "../dom.js";
import {
  badge,
  button,
  card,
  definitionList,
  empty,
  errorView,
  heading,
  jsonView,
  runLink,
  table,
  tabs,
  tag,
  workflowLink,
} from "../parts.js";
import { ORIGINS, duration, formatDateTime, humanize, pluralize, statusDetail } from "../words.js";
import { decisions } from "./approvals.js";
import { actions, openOutputDialog } from "./run-actions.js";
import { Timeline } from "./timeline.js";

const INITIAL_ROWS = 500;

/** @param {Api["Run"]} run */
function timeSplit({ timing: { stepsMs, waitsMs, startupMs, inLineMs } }) {
  /** @type {[string, string, number][]} */
  const parts = [
    ["In line", "queued", inLineMs],
    ["Start-up", "cancelled", startupMs],
    ["Steps", "running", stepsMs],
    ["Waits", "held", waitsMs],
  ];
  const bar = h(
    "span.split-bar",
    {},
    parts.map(([, tone, millis]) => millis > 0 && h(`i.${tone}`, { style: { flexGrow: millis } })),
  );
  const rows = parts.map(([name, tone, millis]) =>
    h(`span.${tone}`, {}, h("span", {}, name), h("b", {}, duration(millis))),
  );
  const tip = h("span.tip", { role: "tooltip", id: "time-split" }, rows);
  return h(
    "span.split",
    { tabindex: 0, "data-key": "split", "aria-describedby": "time-split" },
    duration(stepsMs + waitsMs + startupMs),
    bar,
    tip,
  );
}

/** @param {Api["Run"]} run */
function summary(run) {
  /** @param {string | null} [id] */
  const other = (id) => id && id !== run.id && runLink(id);
  const byWorkflowId = consoleUrl(["runs"], {
    workflowId: run.workflowId,
    includeTest: run.environment === "test" || null,
  });
  return definitionList({
    Workflow: [workflowLink(run.workflow), " ", h("span.muted.mono", {}, run.version.slice(0, 8))],
    "Workflow id": run.workflowId && h("a.mono", { href: byWorkflowId }, run.workflowId),
    "Started by": [
      ORIGINS[run.origin],
      " ",
      ["workflow", "rerun"].includes(run.origin) ? runLink(run.originRef) : h("span.muted", {}, run.originRef),
    ],
    Started: formatDateTime(run.startedAt),
    Finished: run.finishedAt && formatDateTime(run.finishedAt),
    Duration: timeSplit(run),
    Attempt: run.attempt > 1 && run.attempt,
    Parent: other(run.parentRunId),
    "First run": other(run.firstRunId),
    "Previous run": other(run.previousRunId),
    "Next run": other(run.nextRunId),
    "Reset from": other(run.originalRunId),
    "Reset as": other(run.resetRunId),
    "Re-run as": other(run.rerunRunId),
  });
}

/** @param {Api["Run"]} run */
function unknownEffects(run) {
  const canResolve = run.error && !run.resetRunId && !run.nextRunId;
  /** @param {Api["UnknownEffect"]} effect */
  const row = (effect) => [
    effect.step ? `${effect.kind === "undo" ? "Undo of " : ""}${effect.step}` : "Not on record",
    h("span.mono.wrap", {}, effect.method ? `${effect.method} ${effect.url}` : effect.kind),
    canResolve &&
      ["run", "task"].includes(effect.kind ?? "") &&
      button("It has taken effect", "operator", () => openOutputDialog(run.id, effect)),
  ];
  return [
    h("h3", {}, "These changes may or may not have taken effect"),
    longTable(["Step", "Change", ""], run.unknownEffects ?? [], row, ""),
  ];
}

/** @type {<Item>(columns: string[], items: Item[], row: (item: Item) => Child[], none: string) => Child} */
function longTable(columns, items, row, none) {
  const container = h("div");
  /** @param {number} length */
  function show(length) {
    const more =
      length < items.length &&
      button(`Show more of ${items.length.toLocaleString()}`, "viewer", () => show(4 * length));
    fill(
      container,
      table(columns, items.slice(0, length).map(row), empty(none)),
      h("div.more", { "data-length": length }, more),
    );
  }
  show(INITIAL_ROWS);
  return container;
}

/** @type {(id: string, latest: () => Api["Run"]) => ReturnType<typeof tabs>} */
function details(id, latest) {
  /** @param {{ at: string }} item */
  const at = (item) =>
    h(
      "span.muted.mono",
      { title: formatDateTime(item.at) },
      `+${duration(Date.parse(item.at) - Date.parse(latest().startedAt)).replace("<1", "0")}`,
    );
  function outcome() {
    const run = latest();
    if (run.error) return errorView(run.error);
    return "output" in run
      ? jsonView(run.output, "output")
      : empty(run.finishedAt ? "It has no output" : "No output yet");
  }
  /** @param {Api["LogLine"]} line */
  const log = (line) => [
    at(line),
    h(`span.level.${line.level}`, {}, line.level),
    line.step,
    h("span.mono.wrap", {}, line.message),
  ];
  /** @param {Api["OutboundRequest"]} outbound */
  const request = (outbound) => [
    at(outbound),
    h("span.mono.wrap", {}, `${outbound.method} ${outbound.url}`),
    outbound.status
      ? badge(outbound.status < 400 ? "worked" : "failed", String(outbound.status))
      : (outbound.error ?? "No answer yet"),
    typeof outbound.durationMs === "number" && duration(outbound.durationMs),
    outbound.step,
  ];
  /** @param {Api["TimelineEvent"]} event */
  const event = (event) => [
    at(event),
    humanize(event.type),
    event.step ?? event.name,
    event.error?.message ?? [event.decision, event.by].join(" "),
  ];
  async function children() {
    const { runs, nextCursor } = await get(["runs"], { parentRunId: id, includeTest: true });
    const rows = runs.map((run) => [badge(run.state, run.status), runLink(run.id), run.workflow, statusDetail(run)]);
    const all =
      nextCursor &&
      h("div.more", {}, h("a", { href: consoleUrl(["runs"], { parentRunId: id, includeTest: true }) }, "All children"));
    return [table(["Status", "Run", "Workflow", "Detail"], rows, empty("It has started no run")), all];
  }
  return tabs({
    Output: outcome,
    Payload: can("developer") && (async () => jsonView(await get(["runs", id, "payload"]), "payload")),
    Logs: async () => {
      const { logs } = await get(["runs", id, "logs"]);
      return longTable(["Time", "Level", "Step", "Message"], logs, log, "It has logged nothing");
    },
    Requests: async () => {
      const { requests } = await get(["runs", id, "egress"]);
      return longTable(["Time", "Request", "Answer", "Duration", "Step"], requests, request, "It has sent no request");
    },
    Memo: () => (latest().memo ? jsonView(latest().memo, "memo") : empty("It has no memo")),
    Children: children,
    History: async () => {
      const { events } = await get(["runs", id, "timeline"]);
      return longTable(["Time", "Event", "Of", "Detail"], events, event, "Nothing has happened");
    },
  });
}

/** @param {Visit} visit */
export async function runPage({ names: [id], signal }) {
  let run = await get(["runs", id]);
  const buttons = h("div.actions");
  const badges = h("span.tags");
  const reason = h("div", { role: "status" });
  const about = card(null);
  const timeline = new Timeline();
  const more = details(id, () => run);
  /** @type {Api["Approval"][]} */
  let approvals = [];
  let loadedFingerprint = "";

  /** @param {Api["Run"]} latest */
  async function show(latest) {
    if (latest.historyBytes < run.historyBytes || (run.finishedAt && !latest.finishedAt)) return;
    run = latest;
    // Logs and attempts in progress change none of these fields, so a running run is always reloaded.
    const fingerprint = [run.status, run.historyBytes, run.claimedAt, run.waitingStep, run.task?.worker].join();
    if (loadedFingerprint !== fingerprint || run.status === "running") {
      const approvalsResponse = run.finishedAt ? { approvals: [] } : get(["approvals"], { runId: id });
      [{ approvals }] = await Promise.all([approvalsResponse, timeline.load(run)]);
      if (loadedFingerprint) more.refresh();
      loadedFingerprint = fingerprint;
    }
    const restarts = run.restarts > 0 && tag(run.restarts === 1 ? "Restarted once" : `Restarted ${run.restarts} times`);
    const undos = run.failedUndos && tag(`${pluralize(run.failedUndos, "undo")} failed`);
    fill(
      badges,
      badge(run.state, run.status),
      run.environment === "test" && tag("Test run"),
      restarts,
      undos,
      run.needsRelease && tag("Restored, not released"),
      h("span.mono", {}, id),
    );
    fill(buttons, actions(run, refresh));
    const questions = approvals.map((approval) =>
      h("div.question", {}, h("span", {}, approval.message ?? approval.name), decisions(approval, refresh)),
    );
    fill(reason, statusDetail(run) ? h(`div.why.${run.state}`, {}, h("p", {}, statusDetail(run)), questions) : null);
    fill(about, summary(run), run.unknownEffects && unknownEffects(run));
    timeline.draw(run);
  }

  /** @type {() => Promise<void>} */
  const refresh = () => get(["runs", id]).then(show);
  await show(run);
  if (!run.finishedAt)
    poll(signal, 100, () =>
      get(["runs", id], { wait: "900ms" })
        .then(show)
        .then(() => !run.finishedAt),
    );
  return [heading(run.workflow, badges, buttons), reason, about, timeline.element, more.element];
}
