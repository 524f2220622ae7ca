// A run's steps on a time axis, and the one that is chosen.
import { act, get } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, button, empty, errorView, facts, jsonView, runLink, showIn, tag, toast } from "../parts.js";
import { duration, moment, relative, titled } from "../words.js";
import { askToRepeat } from "./run-actions.js";

const ROWS_AT_FIRST = 200;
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

/** A step and its timeline events have the same key. @param {Api["Step"] | Api["TimelineEvent"]} item */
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
 * Gives each of these times its place in percent. A long stretch in which nothing happens is shortened.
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
  const places = new Map(
    sorted.map((time, index) => [time, (100 * (sum += Math.min(gaps[index - 1] ?? 0, longest))) / total]),
  );
  return {
    place: (/** @type {number} */ time) => places.get(time) ?? 0,
    isShortened: gaps.some((gap) => gap > longest),
  };
}

export class Timeline {
  #rows = h("div.steps");
  #note = h("span.muted");
  #more = h("div.more");
  #chosen = h("div.chosen");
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
    h("div.timeline", {}, h("div", {}, this.#rows, this.#more), this.#chosen),
  );
  /** @type {Api["Step"][]} */
  #steps = [];
  /** The failed tries of each step. @type {Map<string, Api["TimelineEvent"][]>} */
  #failures = new Map();
  /** @type {Api["Run"] | undefined} */
  #run;
  #key = "";
  #length = ROWS_AT_FIRST;

  /** @param {Api["Run"]} run */
  async load(run) {
    const steps = (await get(["runs", run.id, "steps"], { outputs: false })).steps;
    const hasRetries = steps.some((step) => step.attempts > 1 || step.status === "retrying");
    const events = hasRetries ? (await get(["runs", run.id, "timeline"])).events : [];
    [this.#run, this.#steps] = [run, steps];
    this.#failures = Map.groupBy(
      events.filter((event) => event.type === "stepRetrying"),
      keyOf,
    );
    this.#search.hidden = steps.length < 20;
    const chosen =
      steps.find((step) => keyOf(step) === this.#key) ??
      steps.findLast((step) => ["failed", "retrying"].includes(step.status));
    if (chosen) await this.#choose(chosen);
  }

  /** @param {Api["Run"] | undefined} run */
  draw(run) {
    if (!run) return;
    const [start, end] = [Date.parse(run.startedAt), run.finishedAt ? Date.parse(run.finishedAt) : Date.now()];
    const wanted = this.#search.value.toLowerCase();
    const matching = this.#steps.filter((step) =>
      `${nameOf(step)} ${step.status} ${recoveryOf(step)}`.toLowerCase().includes(wanted),
    );
    const rows = matching
      .slice(0, this.#length)
      .map((step) => ({ step, stretches: this.#stretches(step, start, end) }));
    const taken = run.firstStartedAt ? Date.parse(run.firstStartedAt) : end;
    const { place, isShortened } = scale([
      start,
      taken,
      ...rows.flatMap(({ stretches }) => stretches.flatMap(([, from, to]) => [from, to])),
    ]);
    /** @param {[string, number, number][]} stretches */
    const track = (stretches) =>
      h(
        "span.track",
        {},
        stretches.map(([kind, from, to]) =>
          h(`i.${kind}`, { style: { left: `${place(from)}%`, width: `${place(to) - place(from)}%` } }),
        ),
      );
    const line = h(
      "div.step",
      {},
      h("span.name.muted", {}, "In line"),
      track([["queued.idle", start, taken]]),
      h("span.took", {}, duration(run.timing.inLineMs)),
    );
    const buttons = rows.map(({ step, stretches }) => {
      const marks = [
        step.attempts > 1 && tag(`${step.attempts} tries`),
        step.recovery && tag(recoveryOf(step)),
        step.pinned && tag("Pinned"),
      ];
      const took = typeof step.durationMs === "number" ? duration(step.durationMs) : titled(step.status);
      const onclick = () => this.#choose(step).then(() => this.draw(this.#run));
      const attributes = { onclick, "data-key": keyOf(step), "aria-pressed": String(keyOf(step) === this.#key) };
      const name = h(
        `span.name.${TONES[step.status]}`,
        {},
        h("span", {}, nameOf(step)),
        h("span.unseen", {}, step.status),
        marks,
      );
      return h("button.step", attributes, name, track(stretches), h("span.took", {}, took));
    });
    fill(
      this.#rows,
      line,
      buttons,
      matching.length === 0 && empty(wanted ? "No step matches" : run.finishedAt ? "It had no steps" : "No step yet"),
    );
    fill(this.#note, `${this.#steps.length.toLocaleString()} in all`, isShortened && " · long waits are drawn shorter");
    const lengthen = () => [(this.#length *= 3), this.draw(this.#run)];
    fill(this.#more, matching.length > rows.length && button("Show more steps", "viewer", lengthen));
  }

  /** Each with its classes, its start and its end. @type {(step: Api["Step"], start: number, end: number) => [string, number, number][]} */
  #stretches(step, start, end) {
    /** A step that a reset has kept is older than its run. @param {string | null} [time] */
    const within = (time) => Math.max(start, Math.min(end, time ? Date.parse(time) : end));
    /** @type {[string, number, number][]} */
    const stretches = [];
    let from = within(step.startedAt);
    for (const { at, until } of this.#failures.get(keyOf(step)) ?? []) {
      stretches.push(["failed", from, within(at)], ["queued.idle", within(at), within(until)]);
      from = within(until);
    }
    const kind = WAITS.includes(step.kind) || step.status === "waiting" ? "held.idle" : TONES[step.status];
    return step.status === "retrying" ? stretches : [...stretches, [kind, from, within(step.finishedAt)]];
  }

  /** @param {Api["Step"]} chosen */
  async #choose(chosen) {
    this.#key = keyOf(chosen);
    const [run, cursor] = [this.#run, this.#steps.findIndex((step) => keyOf(step) === this.#key)];
    if (!run) return;
    return showIn(this.#chosen, async () => {
      const [step] = (await get(["runs", run.id, "steps"], { cursor, limit: 1 })).steps;
      const failures = (this.#failures.get(keyOf(step)) ?? []).slice(-10);
      const reset = () =>
        askToRepeat(`Reset from “${nameOf(step)}”`, run.id, "reset", { step: step.name, occurrence: step.occurrence });
      const pin = () =>
        act(["workflows", run.workflow, "pins", step.name], step.output, "PUT").then(() =>
          toast(`Test runs now get this output from “${step.name}”.`),
        );
      return [
        h("h3", {}, nameOf(step), " ", badge(TONES[step.status], step.status)),
        facts({
          Kind: titled(step.kind),
          Started: moment(step.startedAt),
          "After a restart": recoveryOf(step),
          "Next try": step.nextTryAt && relative(step.nextTryAt),
          Until: step.sleepingUntil && moment(step.sleepingUntil),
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
