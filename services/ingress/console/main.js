// The console's entry point: the layout around the pages, the sign-in, and routing.
import { can, session, signIn, signOut } from "./api.js";
import { consoleUrl, fill, h, navigate } from "./dom.js";
import { form, input } from "./forms.js";
import { keys, organizations, secrets } from "./pages/access.js";
import { approvals } from "./pages/approvals.js";
import { batches } from "./pages/batches.js";
import { deadLetters } from "./pages/dead-letters.js";
import { overview } from "./pages/overview.js";
import { runPage } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { workflowPage } from "./pages/workflow.js";
import { workflows } from "./pages/workflows.js";
import { button, card, empty, errorView, heading } from "./parts.js";
import { humanize } from "./words.js";

/** @typedef {(visit: Visit) => Promise<Child>} Page */

/**
 * The sections of the sidebar. Each has the minimum role, the SVG path of its icon, its page, and optionally the page
 * for a single item.
 * @type {Record<string, [string, string, Page, Page?]>}
 */
const SECTIONS = {
  runs: ["viewer", "M5 3.5v9l7.5-4.5z", runs, runPage],
  overview: ["viewer", "M2.5 13.5h11M4 11V8M8 11V3M12 11V6", overview],
  approvals: ["viewer", "M3 8.5l3.2 3.2L13 4.5", approvals],
  workflows: ["viewer", "M2.5 2.5h4v4h-4zM9.5 9.5h4v4h-4zM4.5 6.5v5h5", workflows, workflowPage],
  batches: ["viewer", "M8 2.5l6 3-6 3-6-3zM2 8.5l6 3 6-3M2 11l6 3 6-3", batches],
  "dead-letters": ["developer", "M2.5 4h11v8.5h-11zM2.5 4.5L8 9l5.5-4.5", deadLetters],
  secrets: ["developer", "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 015 0v2.5", secrets],
  keys: ["admin", "M7.5 10.5a2.5 2.5 0 11-5 0 2.5 2.5 0 015 0zM7 8.5l6-6M11 4.5l2 2", keys],
  organizations: ["admin", "M3.5 13.5v-11h6v11M9.5 6.5h3v7M2 13.5h12M5.5 5.5h2M5.5 8.5h2", organizations],
};

const brand = () =>
  h("a.brand", { href: consoleUrl(["runs"]) }, h("img", { src: "/console/assets/icon.svg", alt: "" }), "Stepwell");
const stale = h("p.stale", { role: "status" });
const toasts = h("div.toasts", { role: "status" });
const root = document.body.appendChild(h("div"));
let visit = new AbortController();

/** @param {string} [problem] */
function signInPage(problem) {
  document.title = "Sign in · Stepwell";
  const content = [
    problem && h("p.problem", {}, problem),
    input("API key", "apiKey", { type: "password", required: true, autofocus: true, autocomplete: "current-password" }),
    h("p.muted", {}, "Or open the link that ", h("code", {}, "stepwell console"), " prints."),
  ];
  const fields = form(content, h("button.primary", {}, "Sign in"), ({ apiKey }) =>
    signIn({ apiKey }).then(() => navigate()),
  );
  return h("main.sign-in", {}, brand(), card(null, h("h1", {}, "Sign in"), fields));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

/** @type {(user: Session, current: string) => HTMLElement} */
function sidebar(user, current) {
  const visible = Object.entries(SECTIONS).filter(
    ([name, [role]]) => can(role) && (name !== "organizations" || user.platformAdmin),
  );
  const links = visible.map(([name, [, d]]) => {
    const icon = h("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d }));
    return h(
      "a",
      { href: consoleUrl([name]), "aria-current": name === current && "page" },
      icon,
      humanize(name.replace("-", " ")),
    );
  });
  const account = h(
    "p",
    {},
    h("span", {}, h("strong", {}, user.organization), ` · ${user.role}`),
    h("span.muted", {}, user.actor),
  );
  const onSignOut = () => signOut().finally(() => navigate());
  const buttons = h(
    "div",
    {},
    button("Theme", "viewer", switchTheme, "quiet"),
    button("Sign out", "viewer", onSignOut, "quiet"),
  );
  return h("aside.sidebar", {}, brand(), h("nav", { "aria-label": "Pages" }, links), h("footer", {}, account, buttons));
}

/** @param {string} [problem] The error of a failed sign-in. */
async function show(problem) {
  visit.abort();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  visit = new AbortController();
  const { signal } = visit;
  const user = session();
  if (!user) return root.replaceChildren(signInPage(problem));
  const [section = "runs", ...parts] = location.pathname.split("/").filter(Boolean).slice(1);
  const page = Object.hasOwn(SECTIONS, section) ? SECTIONS[section][parts.length > 0 ? 3 : 2] : undefined;
  const missing = async () => [
    heading("Not found", null),
    card(null, empty("There is no such page", "Check the address.")),
  ];
  const load = async () =>
    (page ?? missing)({ names: parts.map(decodeURIComponent), query: new URLSearchParams(location.search), signal });
  document.body.ariaBusy = "true";
  const content = await load().catch((error) => [
    heading(
      "This page cannot be shown",
      null,
      button("Try again", "viewer", () => navigate()),
    ),
    errorView({ code: error.code, message: error.message }),
  ]);
  if (signal.aborted) return;
  const main = h("main", { tabindex: -1 }, stale, content);
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the page");
  fill(stale);
  root.replaceChildren(skip, sidebar(user, section), main, toasts);
  document.body.ariaBusy = null;
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("popstate", () => start());
addEventListener("stale", (event) => {
  const { detail } = /** @type {CustomEvent} */ (event);
  fill(stale, detail && `This page is not up to date: ${detail}`);
});
addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a[href^='/console']") : null;
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.getAttribute("href") ?? undefined);
});

async function start() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return show();
  history.replaceState(null, "", location.pathname + location.search);
  return signIn({ ticket }).then(
    () => show(),
    (error) => show(error.message),
  );
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
start();
