// The pieces that pages are made of.
import { can } from "./api.js";
import { fill, h, pageAt } from "./dom.js";
import { counted, moment, relative, titled } from "./words.js";

const PREVIEW_LENGTH = 20_000;

/** @type {(title: string, about: Child, ...actions: Child[]) => HTMLElement} */
export function heading(title, about, ...actions) {
  document.title = `${title} · Stepwell`;
  return h(
    "header.heading",
    {},
    h("div", {}, h("h1", {}, title), h("p.muted", {}, about)),
    h("div.actions", {}, actions),
  );
}

/** @type {(title: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) => h("section.card", {}, title && h("h2", {}, title), content);

/** `tone` is one of the six states. @type {(tone: string, status: string) => HTMLElement} */
export const badge = (tone, status) => h(`span.badge.${tone}`, {}, titled(status));

/** @param {Child} text */
export const tag = (text) => h("span.tag", {}, text);

/** @param {string | null} [at] */
export const time = (at) =>
  at ? h("time", { datetime: at, title: moment(at) }, relative(at)) : h("span.muted", {}, "–");

/** The end of an id differs most. @param {string} id */
export const runLink = (id) => h("a.mono", { href: pageAt(["runs", id]), title: id }, id.slice(-8));

/** @param {string} name */
export const workflowLink = (name) => h("a", { href: pageAt(["workflows", name]) }, name);

/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p.muted", {}, advice));

/** @type {(columns: string[], rows: Child[][], otherwise?: Child) => Child} */
export function table(columns, rows, otherwise) {
  if (rows.length === 0 && otherwise) return otherwise;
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

/** Those with no value are left out. @param {Record<string, Child>} entries */
export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {string} text */
export function toast(text) {
  const note = h("div.toast", {}, text);
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), 6000);
}

/**
 * It is shown only to those with the role. A second click does nothing while the first is under way.
 * @type {(label: string, role: string, work: () => unknown, kind?: string) => Child}
 */
export function button(label, role, work, kind = "plain") {
  let isBusy = false;
  async function onclick() {
    if (isBusy) return;
    isBusy = true;
    await (async () => work())().catch((error) => toast(error.message));
    isBusy = false;
  }
  return can(role) && h(`button.${kind}`, { type: "button", onclick }, label);
}

/** @param {string} text */
function coloured(text) {
  return text.split(/("(?:[^"\\\n]|\\.)*":?|(?<![\w"])(?:-?\d[\d.eE+-]*|true|false|null))/).map((part, index) => {
    const kind = part.endsWith(":") ? "key" : part.startsWith('"') ? "string" : "literal";
    return index % 2 === 0 ? part : h(`span.${kind}`, {}, part);
  });
}

/** A long value is shown by its beginning. @type {(value: unknown, name: string) => HTMLElement} */
export function jsonView(value, name) {
  const text = JSON.stringify(value ?? null, null, 2);
  function download() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    h("a", { href, download: `${name}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  const cut =
    text.length > PREVIEW_LENGTH &&
    `The first ${PREVIEW_LENGTH.toLocaleString()} of ${counted(text.length, "character")}`;
  const tools = h("div.tools", {}, cut && h("span.muted", {}, cut), button("Download", "viewer", download, "quiet"));
  return h(
    cut ? "div.json" : "div.json.whole",
    {},
    h("pre", { tabindex: 0 }, coloured(text.slice(0, PREVIEW_LENGTH))),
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
  /** @type {(label: string, one: Api["Cause"]) => HTMLElement} */
  const view = (label, one) =>
    h(
      "div.cause",
      {},
      h("p", {}, `${label}: `, one.name ? h("strong", {}, `${one.name} `) : null, one.message),
      one.stack ? h("pre", { tabindex: 0 }, one.stack) : null,
      ...causeViews(one),
    );
  const listed = (errors ?? []).map((one, index) => view(`Error ${index + 1}`, one));
  return cause ? [...listed, view("Caused by", cause)] : listed;
}

/** Shows what `load` gives, or why it cannot. @type {(place: Element, load: () => Child | Promise<Child>) => Promise<void>} */
export async function showIn(place, load) {
  const ticket = String(Math.random());
  place.setAttribute("data-load", ticket);
  const content = await (async () => load())().catch((error) =>
    errorView({ ...error, name: "This cannot be shown", message: error.message }),
  );
  if (place.getAttribute("data-load") === ticket) fill(place, content);
}

/** Each is loaded when it is chosen. @param {Record<string, false | (() => Child | Promise<Child>)>} all */
export function tabs(all) {
  const names = Object.keys(all).filter((name) => all[name]);
  const panel = h("div.panel", { role: "tabpanel" });
  let chosen = 0;
  /** @param {KeyboardEvent} event */
  function onkeydown({ key }) {
    const move = /** @type {Record<string, number>} */ ({ ArrowRight: 1, ArrowLeft: names.length - 1 })[key];
    if (move) choose((chosen + move) % names.length).focus();
  }
  const buttons = names.map((name, index) =>
    h("button", { type: "button", role: "tab", onclick: () => choose(index) }, name),
  );
  /** @param {number} index */
  function choose(index) {
    chosen = index;
    buttons.forEach((tab, other) =>
      Object.assign(tab, { ariaSelected: other === index, tabIndex: other === index ? 0 : -1 }),
    );
    panel.ariaLabel = names[index];
    showIn(panel, all[names[index]] || (() => null));
    return buttons[index];
  }
  choose(0);
  return {
    element: h("section.card", {}, h("div.tabs", { role: "tablist", onkeydown }, buttons), panel),
    refresh: () => choose(chosen),
  };
}
