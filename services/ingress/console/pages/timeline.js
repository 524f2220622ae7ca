// A run's steps on a time axis, and the details of the selected step.
import { get, mutate } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, button, definitionList, empty, errorView, jsonView, loadInto, runLink, tag, toast } from "../parts.js";
import { duration, formatDateTime, formatRelativeTime, humanize } from "../words.js";
import { openResetOrRerunDialog } from "./run-actions.js";

const INITIAL_ROWS = 200;
/** @type {Record<Api["StepStatus"], string>} */
const TONES = {
  running: "running",
  retrying: "failed",
  sleeping: "held",
  waiting: "held",
  completed: "worked",
  failed: "failed",
  cancelled: "cancelled",
};
/** @type {Record<Api["Recovery"], string>} */
const RECOVERIES = { replayed: "Kept", rerun: "Ran again", unknown: "Outcome unknown" };
const WAITS = ["sleep", "approval", "waitForSignal", "waitForEvent"];

/**
 * Returns a key that is the same for a step and for its timeline events.
 * @param {Api["Step"] | Api["TimelineEvent"]} item
 */
function keyOf(item) {
  if ("type" in item) return JSON.stringify([item.step, item.occurrence, item.undo ?? false]);
  return JSON.stringify([item.name, item.occurrence, item.kind === "undo"]);
}

/** @param {Api["Step"]} step */
const recoveryOf = ({ recovery }) => (recovery ? RECOVERIES[recovery] : "");

/** @param {Api["Step"]} step */
const nameOf = ({ name, occurrence, kind }) =>
  `${kind === "undo" ? "undo " : ""}${name}${occurrence > 1 ? ` #${occurrence}` : ""}`;

/**
 * Maps each time to a position on the axis, in percent. Long gaps in which nothing happens are shortened.
 * @param {number[]} times
 */
function scale(times) {
  const sorted = [...new Set(times)].sort((a, b) => a - b);
  const gaps = sorted.slice(1).map((time, index) => time - sorted[index]);
  const longest = Math.max(
    1000,
    gaps.filter((gap) => gap < 5000).reduce((a, b) => a + b, 0),
  );
  const total = gaps.reduce((sum, gap) => sum + Math.min(gap, longest), 0) || 1;
  let sum = 0;
  /** @type {Map<number, number>} */
  const positions = new Map();
  for (const [index, time] of sorted.entries()) {
    sum += Math.min(gaps[index - 1] ?? 0, longest);
    positions.set(time, (100 * sum) / total);
  }
  return {
    position: (/** @type {number} */ time) => positions.get(time) ?? 0,
    isShortened: gaps.some((gap) => gap > longest),
  };
}

export class Timeline {
  #rows = h("div.steps");
  #note = h("span.muted");
  #more = h("div.more");
  #details = h("div.chosen");
  #search = h("input", {
    type: "search",
    "aria-label": "Find a step",
    placeholder: "Find a step or a status",
    oninput: () => this.draw(this.#run),
  });
  element = h(
    "section.card",
    {},
    h("div.card-head", {}, h("h2", {}, "Steps"), this.#note, this.#search),
    h("div.timeline", {}, h("div", {}, this.#rows, this.#more), this.#details),
  );
  /** @type {Api["Step"][]} */
  #steps = [];
  /**
   * The failed attempts of each step.
   * @type {Map<string, Api["TimelineEvent"][]>}
   */
  #failures = new Map();
  /** @type {Api["Run"] | undefined} */
  #run;
  #selectedKey = "";
  #rowLimit = INITIAL_ROWS;

  /** @param {Api["Run"]} run */
  async load(run) {
    const steps = (await get(["runs", run.id, "steps"], { outputs: false })).steps;
    const hasRetries = steps.some((step) => step.attempts > 1 || step.status === "retrying");
    const events = hasRetries ? (await get(["runs", run.id, "timeline"])).events : [];
    this.#run = run;
    this.#steps = steps;
    this.#failures = Map.groupBy(
      events.filter((event) => event.type === "stepRetrying"),
      keyOf,
    );
    this.#search.hidden = steps.length < 20;
    const selected =
      steps.find((step) => keyOf(step) === this.#selectedKey) ??
      steps.findLast((step) => ["failed", "retrying"].includes(step.status));
    if (selected) await this.#select(selected);
  }

  /** @param {Api["Run"] | undefined} run */
  draw(run) {
    if (!run) return;
    const start = Date.parse(run.startedAt);
    const end = run.finishedAt ? Date.parse(run.finishedAt) : Date.now();
    const searchText = this.#search.value.toLowerCase();
    const matching = this.#steps.filter((step) =>
      `${nameOf(step)} ${step.status} ${recoveryOf(step)}`.toLowerCase().includes(searchText),
    );
    const rows = matching
      .slice(0, this.#rowLimit)
      .map((step) => ({ step, segments: this.#segments(step, start, end) }));
    const firstStartedAt = run.firstStartedAt ? Date.parse(run.firstStartedAt) : end;
    const { position, isShortened } = scale([
      start,
      firstStartedAt,
      ...rows.flatMap(({ segments }) => segments.flatMap(([, from, to]) => [from, to])),
    ]);
    /** @param {[string, number, number][]} segments */
    const track = (segments) =>
      h(
        "span.track",
        {},
        segments.map(([kind, from, to]) =>
          h(`i.${kind}`, { style: { left: `${position(from)}%`, width: `${position(to) - position(from)}%` } }),
        ),
      );
    const queuedRow = h(
      "div.step",
      {},
      h("span.name.muted", {}, "In line"),
      track([["queued.idle", start, firstStartedAt]]),
      h("span.took", {}, duration(run.timing.inLineMs)),
    );
    const buttons = rows.map(({ step, segments }) => {
      const tags = [
        step.attempts > 1 && tag(`${step.attempts} tries`),
        step.recovery && tag(recoveryOf(step)),
        step.pinned && tag("Pinned"),
      ];
      const took = typeof step.durationMs === "number" ? duration(step.durationMs) : humanize(step.status);
      const onclick = () => this.#select(step).then(() => this.draw(this.#run));
      const attributes = {
        onclick,
        "data-key": keyOf(step),
        "aria-pressed": String(keyOf(step) === this.#selectedKey),
      };
      const name = h(
        `span.name.${TONES[step.status]}`,
        {},
        h("span", {}, nameOf(step)),
        h("span.unseen", {}, step.status),
        tags,
      );
      return h("button.step", attributes, name, track(segments), h("span.took", {}, took));
    });
    fill(
      this.#rows,
      queuedRow,
      buttons,
      matching.length === 0 &&
        empty(searchText ? "No step matches" : run.finishedAt ? "It had no steps" : "No step yet"),
    );
    fill(this.#note, `${this.#steps.length.toLocaleString()} in all`, isShortened && " · long waits are drawn shorter");
    const showMore = () => {
      this.#rowLimit *= 3;
      this.draw(this.#run);
    };
    fill(this.#more, matching.length > rows.length && button("Show more steps", "viewer", showMore));
  }

  /**
   * Returns the segments of a step's bar, each with its CSS classes, start time and end time.
   * @type {(step: Api["Step"], start: number, end: number) => [string, number, number][]}
   */
  #segments(step, start, end) {
    /**
     * Clamps a time to the run's duration, because a step that was inherited after a reset is older than its run.
     * @param {string | null} [time]
     */
    const clamp = (time) => Math.max(start, Math.min(end, time ? Date.parse(time) : end));
    /** @type {[string, number, number][]} */
    const segments = [];
    let from = clamp(step.startedAt);
    for (const { at, until } of this.#failures.get(keyOf(step)) ?? []) {
      segments.push(["failed", from, clamp(at)], ["queued.idle", clamp(at), clamp(until)]);
      from = clamp(until);
    }
    const kind = WAITS.includes(step.kind) || step.status === "waiting" ? "held.idle" : TONES[step.status];
    return step.status === "retrying" ? segments : [...segments, [kind, from, clamp(step.finishedAt)]];
  }

  /** @param {Api["Step"]} selected */
  async #select(selected) {
    this.#selectedKey = keyOf(selected);
    const run = this.#run;
    const cursor = this.#steps.findIndex((step) => keyOf(step) === this.#selectedKey);
    if (!run) return;
    return loadInto(this.#details, async () => {
      const [step] = (await get(["runs", run.id, "steps"], { cursor, limit: 1 })).steps;
      const failures = (this.#failures.get(keyOf(step)) ?? []).slice(-10);
      const reset = () =>
        openResetOrRerunDialog(`Reset from “${nameOf(step)}”`, run.id, "reset", {
          step: step.name,
          occurrence: step.occurrence,
        });
      const pin = () =>
        mutate(["workflows", run.workflow, "pins", step.name], step.output, "PUT").then(() =>
          toast(`Test runs now get this output from “${step.name}”.`),
        );
      return [
        h("h3", {}, nameOf(step), " ", badge(TONES[step.status], step.status)),
        definitionList({
          Kind: humanize(step.kind),
          Started: formatDateTime(step.startedAt),
          "After a restart": recoveryOf(step),
          "Next try": step.nextTryAt && formatRelativeTime(step.nextTryAt),
          Until: step.sleepingUntil && formatDateTime(step.sleepingUntil),
          "Child run": step.childRunId && runLink(step.childRunId),
          Queue: step.queue,
          Worker: step.worker,
        }),
        failures.map(({ attempt, error }) => h("p.try", {}, h("span.muted", {}, `Try ${attempt}`), error?.message)),
        step.error && step.status !== "retrying" && errorView(step.error),
        "output" in step ? jsonView(step.output, "step") : "progress" in step && jsonView(step.progress, "progress"),
        h(
          "div.actions",
          { "data-step": keyOf(step) },
          step.kind !== "undo" && button("Reset from here", "operator", reset),
          "output" in step && button("Pin this output", "developer", pin),
        ),
      ];
    });
  }
}
