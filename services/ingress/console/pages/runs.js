// The list of runs. Rows change in place, and new runs wait behind a banner.
import { get, keepFresh } from "../api.js";
import { fill, go, h, pageAt } from "../dom.js";
import { checkbox, input, select, valuesOf } from "../forms.js";
import { badge, button, empty, heading, runLink, showIn, tag, time } from "../parts.js";
import { ORIGINS, STATES, counted, duration, titled, why } from "../words.js";
import { askForBatch } from "./batches.js";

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

/** Returns the filter in the page's address. The API checks its values. @type {(query: URLSearchParams) => Api["RunFilter"]} */
function filterOf(query) {
  const { last, ...filter } = Object.fromEntries([...query].filter(([, value]) => value));
  return last ? { ...filter, since: new Date(Date.now() - parseFloat(last) * 3_600_000).toISOString() } : filter;
}

/** @param {Api["Run"]} run */
function cells(run) {
  const name = h(
    "a.strong",
    { href: pageAt(["runs", run.id]) },
    run.workflow,
    " ",
    h("span.muted.mono", {}, run.workflowId ?? run.id.slice(-8)),
  );
  return [
    h("td", {}, badge(run.state, run.status)),
    h("td", {}, run.environment === "test" && [tag("Test"), " "], name),
    h("td", { title: why(run) }, why(run), run.restarts > 0 && [" ", tag("Restarted")]),
    h("td.muted", { title: run.originRef }, ORIGINS[run.origin]),
    h("td.muted", {}, time(run.startedAt)),
    h("td.muted.end", {}, typeof run.durationMs === "number" ? duration(run.durationMs) : "–"),
  ];
}

/** @type {(counts: Record<string, Api["Tally"]> | undefined, query: URLSearchParams) => Child} */
function stateLinks(counts, query) {
  return STATES.map((state) => {
    const [isChosen, tally] = [query.get("state") === state, counts?.[state]];
    const href = pageAt(["runs"], { ...Object.fromEntries(query), status: null, state: isChosen ? null : state });
    const count = tally ? `${tally.count.toLocaleString()}${tally.exact ? "" : "+"}` : "…";
    return h(
      `a.state.${state}`,
      { href, "data-key": state, "aria-current": isChosen && "true" },
      h("span", {}, titled(state)),
      h("strong", {}, count),
    );
  });
}

/** @type {(query: URLSearchParams, workflows: Api["Workflow"][], changed: (values: FormValues) => void) => HTMLElement} */
function filters(query, workflows, changed) {
  /** @type {(label: string, name: string, options: Record<string, string>) => HTMLElement} */
  const choice = (label, name, options) => select(label, name, { "": "Any", ...options }, query.get(name));
  const names = [...workflows.map(({ name }) => name), query.get("workflow") ?? ""].filter(Boolean);
  const element = h(
    "form.filters",
    {
      role: "search",
      onchange: () => changed(valuesOf(element)),
      onsubmit: (/** @type {Event} */ event) => event.preventDefault(),
    },
    choice("Status", "status", Object.fromEntries(STATUSES.map((status) => [status, titled(status)]))),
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
  const [body, banner, end] = [h("tbody"), h("div.banner"), h("div.more")];
  /** @param {string} [cursor] */
  const read = (cursor) => get(["runs"], { ...filterOf(query), limit: PAGE_LENGTH, cursor });

  /** @param {Api["Runs"]} page */
  function append({ runs, nextCursor }) {
    for (const run of runs) shown.set(run.id, { run, row: body.appendChild(h("tr", {}, cells(run))) });
    const none =
      query.size > 0
        ? empty("No run matches", h("a", { href: pageAt(["runs"]) }, "Clear the filters"))
        : empty(
            "No runs yet",
            "Start one from ",
            h("a", { href: pageAt(["workflows"]) }, "a workflow’s page"),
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
    [body, banner].forEach((element) => fill(element));
    append(page);
  }

  restart(await read());
  keepFresh(signal, 2000, async () => {
    const page = await read();
    const latest = new Map(page.runs.map((run) => [run.id, run]));
    if (shown.size === 0 && latest.size > 0) return restart(page);
    const fresh = [...latest.keys()].filter((id) => !shown.has(id)).length;
    const label = `Show ${fresh === PAGE_LENGTH ? "many new runs" : counted(fresh, "new run")}`;
    fill(banner, fresh > 0 && button(label, "viewer", () => read().then(restart), "primary"));
    // Open runs that have left the first page are read one by one.
    const left = [...shown.values()].filter(({ run }) => !run.finishedAt && !latest.has(run.id)).slice(0, PAGE_LENGTH);
    for (const run of await Promise.all(left.map(({ run }) => get(["runs", run.id])))) latest.set(run.id, run);
    for (const [id, entry] of shown) fill(entry.row, cells((entry.run = latest.get(id) ?? entry.run)));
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
  const [states, place] = [h("nav.states", { "aria-label": "States" }), h("section.card.list")];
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
    keepFresh(current, 4000, count);
    return showIn(place, () => list(query, current));
  }

  /** The form stays as it is, and so keeps the focus. @param {FormValues} values */
  function changed(values) {
    const state = values.status ? null : query.get("state");
    history.replaceState(
      null,
      "",
      pageAt(["runs"], { ...Object.fromEntries(query), includeTest: null, ...values, state }),
    );
    query = new URLSearchParams(location.search);
    load();
  }

  fill(states, stateLinks(undefined, query));
  const [{ workflows }] = await Promise.all([get(["workflows"]), load()]);
  const batch = button("Act on all that match…", "operator", () =>
    askForBatch(filterOf(query), () => go(pageAt(["batches"]))),
  );
  return [
    heading("Runs", "Newest first, and kept up to date.", batch),
    states,
    filters(query, workflows, changed),
    place,
  ];
}
