// The list of runs. Rows are updated in place, and new runs appear only when the user clicks a banner.
import { get, poll } from "../api.js";
import { consoleUrl, fill, h, navigate } from "../dom.js";
import { checkbox, input, select, valuesOf } from "../forms.js";
import { badge, button, empty, heading, loadInto, runLink, tag, time } from "../parts.js";
import { ORIGINS, STATES, duration, humanize, pluralize, statusDetail } from "../words.js";
import { openBatchDialog } from "./batches.js";

const PAGE_LENGTH = 50;
const STATUSES =
  "queued running sleeping held paused completed continued_as_new failed timed_out cancelled terminated".split(" ");
const PERIODS = {
  "": "Any time",
  "0.25h": "Last 15 minutes",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "168h": "Last 7 days",
};
const COLUMNS = ["Status", "Run", "Detail", "Started by", "Started", "Duration"];

/**
 * Returns the filter in the page's URL. The API validates its values.
 * @type {(query: URLSearchParams) => Api["RunFilter"]}
 */
function filterOf(query) {
  const { last, ...filter } = Object.fromEntries([...query].filter(([, value]) => value));
  return last ? { ...filter, since: new Date(Date.now() - parseFloat(last) * 3_600_000).toISOString() } : filter;
}

/** @param {Api["Run"]} run */
function cells(run) {
  const name = h(
    "a.strong",
    { href: consoleUrl(["runs", run.id]) },
    run.workflow,
    " ",
    h("span.muted.mono", {}, run.workflowId ?? run.id.slice(-8)),
  );
  return [
    h("td", {}, badge(run.state, run.status)),
    h("td", {}, run.environment === "test" && [tag("Test"), " "], name),
    h("td", { title: statusDetail(run) }, statusDetail(run), run.restarts > 0 && [" ", tag("Restarted")]),
    h("td.muted", { title: run.originRef }, ORIGINS[run.origin]),
    h("td.muted", {}, time(run.startedAt)),
    h("td.muted.end", {}, typeof run.durationMs === "number" ? duration(run.durationMs) : "–"),
  ];
}

/** @type {(counts: Record<string, Api["Tally"]> | undefined, query: URLSearchParams) => Child} */
function stateLinks(counts, query) {
  return STATES.map((state) => {
    const isChosen = query.get("state") === state;
    const tally = counts?.[state];
    const href = consoleUrl(["runs"], { ...Object.fromEntries(query), status: null, state: isChosen ? null : state });
    const count = tally ? `${tally.count.toLocaleString()}${tally.exact ? "" : "+"}` : "…";
    return h(
      `a.state.${state}`,
      { href, "data-key": state, "aria-current": isChosen && "true" },
      h("span", {}, humanize(state)),
      h("strong", {}, count),
    );
  });
}

/** @type {(query: URLSearchParams, workflows: Api["Workflow"][], onChange: (values: FormValues) => void) => HTMLElement} */
function filters(query, workflows, onChange) {
  /** @type {(label: string, name: string, options: Record<string, string>) => HTMLElement} */
  const choice = (label, name, options) => select(label, name, { "": "Any", ...options }, query.get(name));
  const names = [...workflows.map(({ name }) => name), query.get("workflow") ?? ""].filter(Boolean);
  const element = h(
    "form.filters",
    {
      role: "search",
      onchange: () => onChange(valuesOf(element)),
      onsubmit: (/** @type {Event} */ event) => event.preventDefault(),
    },
    choice("Status", "status", Object.fromEntries(STATUSES.map((status) => [status, humanize(status)]))),
    choice("Workflow", "workflow", Object.fromEntries(names.map((name) => [name, name]))),
    choice("Started by", "origin", ORIGINS),
    choice("Time", "last", PERIODS),
    input("Workflow id", "workflowId", { value: query.get("workflowId"), placeholder: "order-1042" }),
    checkbox("Unknown effects", "unknownEffects", query.has("unknownEffects")),
    checkbox("Not released", "needsRelease", query.has("needsRelease")),
    checkbox("Include test runs", "includeTest", query.has("includeTest")),
    query.has("parentRunId") && h("span.check", {}, "Children of ", runLink(query.get("parentRunId") ?? "")),
  );
  return element;
}

/** @type {(query: URLSearchParams, signal: AbortSignal) => Promise<Child>} */
async function list(query, signal) {
  /** @type {Map<string, { run: Api["Run"], row: HTMLElement }>} */
  const shown = new Map();
  const body = h("tbody");
  const banner = h("div.banner");
  const end = h("div.more");
  /** @param {string} [cursor] */
  const read = (cursor) => get(["runs"], { ...filterOf(query), limit: PAGE_LENGTH, cursor });

  /** @param {Api["Runs"]} page */
  function append({ runs, nextCursor }) {
    for (const run of runs) shown.set(run.id, { run, row: body.appendChild(h("tr", {}, cells(run))) });
    const none =
      query.size > 0
        ? empty("No run matches", h("a", { href: consoleUrl(["runs"]) }, "Clear the filters"))
        : empty(
            "No runs yet",
            "Start one from ",
            h("a", { href: consoleUrl(["workflows"]) }, "a workflow’s page"),
            ", or with ",
            h("code", {}, "stepwell run"),
            ".",
          );
    end.replaceChildren();
    fill(
      end,
      nextCursor ? button("Show older runs", "viewer", () => read(nextCursor).then(append)) : shown.size === 0 && none,
    );
  }

  /** @param {Api["Runs"]} page */
  function restart(page) {
    shown.clear();
    fill(body);
    fill(banner);
    append(page);
  }

  restart(await read());
  poll(signal, 2000, async () => {
    const page = await read();
    const latest = new Map(page.runs.map((run) => [run.id, run]));
    if (shown.size === 0 && latest.size > 0) return restart(page);
    const newRunCount = [...latest.keys()].filter((id) => !shown.has(id)).length;
    const label = `Show ${newRunCount === PAGE_LENGTH ? "many new runs" : pluralize(newRunCount, "new run")}`;
    fill(banner, newRunCount > 0 && button(label, "viewer", () => read().then(restart), "primary"));
    // Open runs that have left the first page are read one by one.
    const offPage = [...shown.values()]
      .filter(({ run }) => !run.finishedAt && !latest.has(run.id))
      .slice(0, PAGE_LENGTH);
    for (const run of await Promise.all(offPage.map(({ run }) => get(["runs", run.id])))) latest.set(run.id, run);
    for (const [id, entry] of shown) {
      entry.run = latest.get(id) ?? entry.run;
      fill(entry.row, cells(entry.run));
    }
  });
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      COLUMNS.map((name) => h("th", { scope: "col" }, name)),
    ),
  );
  return [banner, h("div.scroll", { tabindex: 0 }, h("table.runs", {}, head, body)), end];
}

/** @param {Visit} visit */
export async function runs({ query, signal }) {
  const states = h("nav.states", { "aria-label": "States" });
  const container = h("section.card.list");
  let listing = new AbortController();

  function load() {
    listing.abort();
    listing = new AbortController();
    const current = AbortSignal.any([signal, listing.signal]);
    const count = async () => {
      const counts = await get(["run-counts"], { ...filterOf(query), state: null, status: null });
      if (!current.aborted) fill(states, stateLinks(counts, query));
    };
    count().catch(() => {});
    poll(current, 4000, count);
    return loadInto(container, () => list(query, current));
  }

  /**
   * Applies changed filters without rendering the form again, so that the form keeps the focus.
   * @param {FormValues} values
   */
  function onChange(values) {
    const state = values.status ? null : query.get("state");
    history.replaceState(
      null,
      "",
      consoleUrl(["runs"], { ...Object.fromEntries(query), includeTest: null, ...values, state }),
    );
    query = new URLSearchParams(location.search);
    load();
  }

  fill(states, stateLinks(undefined, query));
  const [{ workflows }] = await Promise.all([get(["workflows"]), load()]);
  const batch = button("Act on all that match…", "operator", () =>
    openBatchDialog(filterOf(query), () => navigate(consoleUrl(["batches"]))),
  );
  return [
    heading("Runs", "Newest first, and kept up to date.", batch),
    states,
    filters(query, workflows, onChange),
    container,
  ];
}
