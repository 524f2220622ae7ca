// The components that the pages share.
import { can } from "./api.js";
import { consoleUrl, fill, h } from "./dom.js";
import { formatDateTime, formatRelativeTime, humanize, pluralize } from "./words.js";

const PREVIEW_LENGTH = 20_000;

/** @type {(title: string, subtitle: Child, ...actions: Child[]) => HTMLElement} */
export function heading(title, subtitle, ...actions) {
  document.title = `${title} · Stepwell`;
  return h(
    "header.heading",
    {},
    h("div", {}, h("h1", {}, title), h("p.muted", {}, subtitle)),
    h("div.actions", {}, actions),
  );
}

/** @type {(title: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) => h("section.card", {}, title && h("h2", {}, title), content);

/**
 * Creates a status badge. `tone` sets the colour, and is one of the six run states.
 * @type {(tone: string, status: string) => HTMLElement}
 */
export const badge = (tone, status) => h(`span.badge.${tone}`, {}, humanize(status));

/** @param {Child} text */
export const tag = (text) => h("span.tag", {}, text);

/** @param {string | null} [at] */
export const time = (at) =>
  at ? h("time", { datetime: at, title: formatDateTime(at) }, formatRelativeTime(at)) : h("span.muted", {}, "–");

/**
 * Creates a link to a run. It shows the end of the id, which is the part that differs most between runs.
 * @param {string} id
 */
export const runLink = (id) => h("a.mono", { href: consoleUrl(["runs", id]), title: id }, id.slice(-8));

/** @param {string} name */
export const workflowLink = (name) => h("a", { href: consoleUrl(["workflows", name]) }, name);

/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p.muted", {}, advice));

/** @type {(columns: string[], rows: Child[][], emptyView?: Child) => Child} */
export function table(columns, rows, emptyView) {
  if (rows.length === 0 && emptyView) return emptyView;
  const head = columns.map((name) => h("th", { scope: "col" }, name || h("span.unseen", {}, "Actions")));
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) => h(columns[index] ? "td" : "td.end", {}, cell)),
    ),
  );
  return h("div.scroll", { tabindex: 0 }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/**
 * Creates a list of labelled values, and omits the entries that have no value.
 * @param {Record<string, Child>} entries
 */
export function definitionList(entries) {
  const present = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    present.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {string} text */
export function toast(text) {
  const note = h("div.toast", {}, text);
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), 6000);
}

/**
 * Creates a button that only users with at least `role` see. Clicks are ignored while `action` is running.
 * @type {(label: string, role: string, action: () => unknown, kind?: string) => Child}
 */
export function button(label, role, action, kind = "plain") {
  let isBusy = false;
  async function onclick() {
    if (isBusy) return;
    isBusy = true;
    await (async () => action())().catch((error) => toast(error.message));
    isBusy = false;
  }
  return can(role) && h(`button.${kind}`, { type: "button", onclick }, label);
}

/** @param {string} text */
function highlight(text) {
  return text.split(/("(?:[^"\\\n]|\\.)*":?|(?<![\w"])(?:-?\d[\d.eE+-]*|true|false|null))/).map((part, index) => {
    const kind = part.endsWith(":") ? "key" : part.startsWith('"') ? "string" : "literal";
    return index % 2 === 0 ? part : h(`span.${kind}`, {}, part);
  });
}

/**
 * Shows a value as JSON with a download button. A long value is truncated on the page.
 * @type {(value: unknown, name: string) => HTMLElement}
 */
export function jsonView(value, name) {
  const text = JSON.stringify(value ?? null, null, 2);
  function download() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    h("a", { href, download: `${name}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  const truncationNote =
    text.length > PREVIEW_LENGTH &&
    `The first ${PREVIEW_LENGTH.toLocaleString()} of ${pluralize(text.length, "character")}`;
  const tools = h(
    "div.tools",
    {},
    truncationNote && h("span.muted", {}, truncationNote),
    button("Download", "viewer", download, "quiet"),
  );
  return h(
    truncationNote ? "div.json" : "div.json.whole",
    {},
    h("pre", { tabindex: 0 }, highlight(text.slice(0, PREVIEW_LENGTH))),
    tools,
  );
}

/** @param {Api["Cause"] & { code?: string }} error */
export function errorView({ name, code, message, stack, cause, errors }) {
  const frames = (stack ?? "")
    .split("\n")
    .filter((line) => line.trim())
    .slice(1)
    .join("\n");
  const trace = frames && h("pre", { tabindex: 0 }, frames);
  return h(
    "div.error",
    {},
    h("p", {}, h("strong", {}, name ?? "Error"), " ", code && tag(code)),
    h("p", {}, message),
    trace || null,
    ...causeViews({ cause, errors }),
  );
}

/**
 * @param {Pick<Api["Cause"], "cause" | "errors">} error
 * @returns {HTMLElement[]}
 */
function causeViews({ cause, errors }) {
  /** @type {(label: string, nested: Api["Cause"]) => HTMLElement} */
  const view = (label, nested) =>
    h(
      "div.cause",
      {},
      h("p", {}, `${label}: `, nested.name ? h("strong", {}, `${nested.name} `) : null, nested.message),
      nested.stack ? h("pre", { tabindex: 0 }, nested.stack) : null,
      ...causeViews(nested),
    );
  const listed = (errors ?? []).map((nested, index) => view(`Error ${index + 1}`, nested));
  return cause ? [...listed, view("Caused by", cause)] : listed;
}

/**
 * Shows the result of `load` in `container`, or the error if it fails. If loads overlap, the latest call wins.
 * @type {(container: Element, load: () => Child | Promise<Child>) => Promise<void>}
 */
export async function loadInto(container, load) {
  const loadId = String(Math.random());
  container.setAttribute("data-load", loadId);
  const content = await (async () => load())().catch((error) =>
    errorView({ ...error, name: "This cannot be shown", message: error.message }),
  );
  if (container.getAttribute("data-load") === loadId) fill(container, content);
}

/**
 * Creates a set of tabs. A tab's content is loaded when the tab is selected.
 * @param {Record<string, false | (() => Child | Promise<Child>)>} loaders
 */
export function tabs(loaders) {
  const names = Object.keys(loaders).filter((name) => loaders[name]);
  const panel = h("div.panel", { role: "tabpanel" });
  let selected = 0;
  /** @param {KeyboardEvent} event */
  function onkeydown({ key }) {
    const move = /** @type {Record<string, number>} */ ({ ArrowRight: 1, ArrowLeft: names.length - 1 })[key];
    if (move) selectTab((selected + move) % names.length).focus();
  }
  const buttons = names.map((name, index) =>
    h("button", { type: "button", role: "tab", onclick: () => selectTab(index) }, name),
  );
  /** @param {number} index */
  function selectTab(index) {
    selected = index;
    buttons.forEach((tab, other) =>
      Object.assign(tab, { ariaSelected: other === index, tabIndex: other === index ? 0 : -1 }),
    );
    panel.ariaLabel = names[index];
    loadInto(panel, loaders[names[index]] || (() => null));
    return buttons[index];
  }
  selectTab(0);
  return {
    element: h("section.card", {}, h("div.tabs", { role: "tablist", onkeydown }, buttons), panel),
    refresh: () => selectTab(selected),
  };
}
