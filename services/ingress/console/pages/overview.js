// The overview page, which shows whether the engine keeps up with its load.
import { get, poll } from "../api.js";
import { fill, h } from "../dom.js";
import { badge, card, empty, heading, table, time } from "../parts.js";
import { formatDateTime } from "../words.js";

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const BARS_MIN = 30;

/** @type {(title: string, tone: string, spans: Api["Activity"][], value: (span: Api["Activity"]) => number, figure: (values: number[]) => [number, string]) => Child} */
function chart(title, tone, spans, value, figure) {
  const values = spans.map(value);
  const [number, unit] = figure(values);
  const max = Math.max(1, ...values);
  const width = Math.max(BARS_MIN, spans.length);
  const top = Math.ceil(max / 10 ** Math.floor(Math.log10(max))) * 10 ** Math.floor(Math.log10(max));
  const bars = values.map((value, index) => {
    const x = width - values.length + index + 0.12;
    const height = value > 0 ? Math.max(1.5, (100 * value) / top) : 0;
    return h(
      "rect",
      { x, width: 0.76, y: 100 - height, height },
      h("title", {}, `${formatDateTime(spans[index].at)}: ${value.toLocaleString()}`),
    );
  });
  const grid = [0, 50, 100].map((y) => h("line", { x1: 0, x2: width, y1: y, y2: y }));
  const drawing = h(
    "svg",
    {
      viewBox: `0 0 ${width} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: at most ${max}`,
    },
    grid,
    bars,
  );
  const last = Date.parse(spans.at(-1)?.at ?? new Date().toISOString());
  const axis = h(
    "div.axis",
    {},
    [width - 1, width / 2, 0].map((ago) => h("span", {}, TIME_FORMAT.format(last - ago * 30_000))),
  );
  const plot = h(
    "div.plot",
    {},
    h("div.axis", {}, h("span", {}, top.toLocaleString()), h("span", {}, 0)),
    drawing,
    axis,
  );
  return h(
    `section.card.chart.${tone}`,
    {},
    h("h2", {}, title),
    h("p", {}, h("strong", {}, number.toLocaleString()), " ", h("span.muted", {}, unit)),
    plot,
  );
}

/** @param {Api["Executor"]} executor */
function executorRow({ id, slots, free }) {
  const busy = Math.max(0, slots - free);
  return [
    h("span.mono", {}, id),
    h("span.meter.running", {}, h("i", { style: { width: `${(100 * busy) / slots}%` } })),
    `${busy} of ${slots}`,
  ];
}

/** @param {Api["Queue"]} queue */
const queueRow = ({ name, environment, hasWorker, waiting, running, oldestWaitingSince }) => [
  environment === "test" ? `${name} (test)` : name,
  hasWorker ? badge("worked", "polled") : badge("failed", "no worker"),
  waiting.toLocaleString(),
  running.toLocaleString(),
  time(oldestWaitingSince),
];

/** @param {Visit} visit */
export async function overview({ signal }) {
  const charts = h("div.charts");
  const rest = h("div.pair");
  const period = h("span");
  /** @type {(values: number[]) => [number, string]} */
  const sum = (values) => [values.reduce((a, b) => a + b, 0), "in this period"];
  async function refresh() {
    const [{ activity, executors, pool, queued }, { queues }] = await Promise.all([get(["overview"]), get(["tasks"])]);
    fill(period, activity.length > 0 && `Since ${formatDateTime(activity[0].at)}. Each bar is half a minute.`);
    fill(
      charts,
      chart("Runs finished", "worked", activity, (span) => span.finished, sum),
      chart("Runs failed", "failed", activity, (span) => span.failed, sum),
      chart(
        "Runs queued",
        "running",
        activity,
        (span) => span.queued,
        () => [queued, "now"],
      ),
    );
    const none = empty(
      "No executor is heard",
      "Runs wait until ",
      h("code", {}, "stepwell serve executor"),
      " is started.",
    );
    const idle = empty(
      "No task queue is in use",
      "One appears when a run calls ",
      h("code", {}, "step.task"),
      " or a worker polls.",
    );
    fill(
      rest,
      card(
        `Executors of the pool ${pool}`,
        table(["Executor", "Load", "Busy slots"], executors.map(executorRow), none),
      ),
      card("Task queues", table(["Queue", "Status", "Waiting", "Running", "Oldest"], queues.map(queueRow), idle)),
    );
  }
  await refresh();
  poll(signal, 3000, refresh);
  return [heading("Overview", period), charts, rest];
}
