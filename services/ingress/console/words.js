// Records in plain words.

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];
const ORDINALS = new Intl.PluralRules("en", { type: "ordinal" });
/** @type {Record<string, string>} */
const SUFFIXES = { one: "st", two: "nd", few: "rd" };
const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const STATES = ["queued", "running", "held", "worked", "failed", "cancelled"];
/** @type {Record<string, string>} */
export const ORIGINS = {
  trigger: "Trigger",
  api: "API",
  dashboard: "Console",
  mcp: "MCP",
  schedule: "Schedule",
  workflow: "Workflow",
  agent: "Agent",
  rerun: "Re-run",
};

/** @param {number} millis */
export function duration(millis) {
  if (millis < 1000) return millis < 1 ? "<1 ms" : `${Math.floor(millis)} ms`;
  if (millis < 60_000) return `${Math.floor(millis / 100) / 10} s`;
  const index = UNITS.findIndex(([, size]) => millis >= size);
  const [[unit, size], [lesser, lesserSize]] = [UNITS[index], UNITS[index + 1]];
  const rest = Math.floor((millis % size) / lesserSize);
  return `${Math.floor(millis / size)} ${unit}${rest > 0 ? ` ${rest} ${lesser}` : ""}`;
}

/** @param {string | number} time */
export const moment = (time) => CLOCK.format(new Date(time));

/** @param {string} time */
export function relative(time) {
  const millis = Date.parse(time) - Date.now();
  const [unit, size] = UNITS.find(([, size]) => Math.abs(millis) >= size) ?? ["", Infinity];
  const amount = `${Math.round(Math.abs(millis) / size)} ${unit}`;
  return size === Infinity ? "now" : millis > 0 ? `in ${amount}` : `${amount} ago`;
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** Of a name in snake or camel case. @param {string} name */
export function titled(name) {
  const words = name.replaceAll("_", " ").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return words[0].toUpperCase() + words.slice(1);
}

/** @param {number} number */
const ordinal = (number) => number.toLocaleString() + (SUFFIXES[ORDINALS.select(number)] ?? "th");

/** @param {Json} run */
function hindrance({ waitingFor, linePosition, workflow, waitingLimit, waitingKey, scheduledAt, attempt, cron }) {
  const [place, key] = [`${ordinal(linePosition ?? 1)} in line`, waitingKey ? ` for ${waitingKey}` : ""];
  switch (waitingFor) {
    case "paused":
      return `The workflow ${workflow} is paused`;
    case "workflow":
      return `${place}: ${workflow} allows ${waitingLimit} at once${key}`;
    case "organization":
      return `${place}: the organization allows ${waitingLimit} at once`;
    case "throttle":
      return `${place}: the starts of ${workflow} are throttled${key}`;
    case "delay":
      return `${attempt > 1 ? `Attempt ${attempt} begins` : cron ? "Its cron tick comes" : "It begins"} ${relative(scheduledAt)}`;
  }
}

/** @param {Json} run */
function wait({ waitingOn, waitingStep, sleepingUntil, task, environment }) {
  const [step, when] = [`“${waitingStep}”`, sleepingUntil && relative(sleepingUntil)];
  if (waitingOn === "release")
    return `${step} would change something, and the run was restored: it waits to be released`;
  if (task?.worker) return `${step} is with the worker ${task.worker}`;
  if (task?.queueHasWorker) return `${step} waits in the queue ${task.queue}`;
  if (task) {
    const how = environment === "test" ? " with the environment “test”" : "";
    return `${step} waits in the queue ${task.queue}, which no worker polls${how}`;
  }
  if (waitingOn === "timer") return `${step} sleeps, and wakes ${when}`;
  if (waitingOn === "retry") return `${step} has failed, and is tried again ${when}`;
  const what = /** @type {Json} */ ({
    person: "an approval",
    run: "a child run",
    event: "an event",
    signal: "a signal",
  })[waitingOn];
  return (
    waitingOn &&
    `${step} waits for ${what ?? "a worker"}${when?.startsWith("in ") ? `, for up to ${when.replace("in ", "")}` : ""}`
  );
}

/** Why a run is not moving, or how it has ended. Nothing if it runs or has completed. @type {(run: Json) => string} */
export function why(run) {
  if (run.finishedAt) return run.error?.message ?? (run.status === "continued_as_new" ? "It goes on as a new run" : "");
  if (run.status === "paused") return "It is paused until someone resumes it";
  const cause = hindrance(run) ?? wait(run) ?? (run.status === "queued" ? "It waits for a free executor" : "");
  return run.cancelRequested ? `It was asked to cancel. ${cause}` : cause;
}

/** @param {Json} trigger */
export function triggerText(trigger) {
  if (trigger.cron) return `cron ${trigger.cron} (${trigger.timezone})`;
  if (trigger.every) return `every ${trigger.every}`;
  const kind = ["event", "webhook", "error", "runFinished"].find((name) => name in trigger) ?? "trigger";
  return `${titled(kind).toLowerCase()}${typeof trigger[kind] === "string" ? ` ${trigger[kind]}` : ""}`;
}
