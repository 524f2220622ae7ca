// Functions that format times, counts and API objects as text.

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];
/** Matches a time at the end of a sentence from the API. The console shows the time in the reader's time zone. */
const API_TIME = /(?<= (?:at|until) )\d{4}-\d\d-\d\dT[\d:.]+Z$/;
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TRIGGER_KINDS = /** @type {const} */ (["event", "webhook", "error", "runFinished"]);

/** @type {Api["State"][]} */
export const STATES = ["queued", "running", "held", "worked", "failed", "cancelled"];
/** @type {Record<Api["Origin"], string>} */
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
  const [unit, size] = UNITS[index];
  const [smallerUnit, smallerSize] = UNITS[index + 1];
  const rest = Math.floor((millis % size) / smallerSize);
  return `${Math.floor(millis / size)} ${unit}${rest > 0 ? ` ${rest} ${smallerUnit}` : ""}`;
}

/** @param {string | number} time */
export const formatDateTime = (time) => TIME_FORMAT.format(new Date(time));

/** @param {string} time */
export function formatRelativeTime(time) {
  const millis = Date.parse(time) - Date.now();
  const [unit, size] = UNITS.find(([, size]) => Math.abs(millis) >= size) ?? ["", Infinity];
  const amount = `${Math.round(Math.abs(millis) / size)} ${unit}`;
  return size === Infinity ? "now" : millis > 0 ? `in ${amount}` : `${amount} ago`;
}

/** @type {(count: number, noun: string) => string} */
export const pluralize = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Turns a name in snake case or camel case into words, with the first word capitalized.
 * @param {string} name
 */
export function humanize(name) {
  const words = name.replaceAll("_", " ").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return words[0].toUpperCase() + words.slice(1);
}

/**
 * Returns what a run is waiting for, or how it ended. The text is empty if the run is executing or has completed.
 * @param {Api["Run"]} run
 */
export function statusDetail({ finishedAt, error, status, waitingReason, waitingStep }) {
  if (finishedAt) return error?.message ?? (status === "continued_as_new" ? "It goes on as a new run" : "");
  if (!waitingReason) return "";
  const text = waitingReason.replace(API_TIME, (time) =>
    Number.isNaN(Date.parse(time)) ? time : formatDateTime(time),
  );
  // A step's name keeps its own case.
  return waitingStep && text.startsWith(`${waitingStep} `) ? text : text[0].toUpperCase() + text.slice(1);
}

/** @param {Api["Trigger"]} trigger */
export function triggerText(trigger) {
  if (trigger.cron) return `cron ${trigger.cron} (${trigger.timezone})`;
  if (trigger.every) return `every ${trigger.every}`;
  const kind = TRIGGER_KINDS.find((name) => name in trigger);
  if (!kind) return "trigger";
  return `${humanize(kind).toLowerCase()}${typeof trigger[kind] === "string" ? ` ${trigger[kind]}` : ""}`;
}
