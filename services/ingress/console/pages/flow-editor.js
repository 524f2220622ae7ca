// Editing, testing and publishing a flow's draft.
import { Refusal, act, get, keepFresh } from "../api.js";
import { fill, go, h, pageAt } from "../dom.js";
import { ask, jsonOf, textArea } from "../forms.js";
import { badge, button, runLink, table, tag, toast } from "../parts.js";
import { why } from "../words.js";
import { graph } from "./flow-graph.js";
import { askToRun } from "./workflows.js";

/** @type {Partial<Record<Api["StepStatus"], string>>} */
const TONES = { completed: "worked", failed: "failed", cancelled: "cancelled", running: "running" };

/** Text with numbered lines, and its problems marked. */
class Source {
  area = h("textarea", {
    "aria-label": "The flow’s text",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => this.mark([]),
  });
  #lines = h("div.lines", { "aria-hidden": "true" });
  #problems = h("div.problems", { role: "alert" });
  element = h("div", {}, h("div.source", {}, h("div", {}, this.#lines, this.area)), this.#problems);

  /** The lines lie behind the text, and give it its size. @param {Api["Problem"][]} problems */
  mark(problems) {
    const faulty = new Set(problems.map(({ line }) => line));
    fill(
      this.#lines,
      this.area.value
        .split("\n")
        .map((text, index) => h(faulty.has(index + 1) ? "div.faulty" : "div", {}, text || " ")),
    );
    fill(
      this.#problems,
      problems.map(({ line, message }) =>
        h("button", { type: "button", onclick: () => this.select(line ?? 1) }, line && `Line ${line}: `, message),
      ),
    );
    if (problems[0]?.line) this.select(problems[0].line);
  }

  /** @param {number} line */
  select(line) {
    const end = this.area.value.split("\n", line).join("\n").length;
    this.area.focus({ preventScroll: true });
    this.area.setSelectionRange(end, end);
    this.#lines.children[line - 1]?.scrollIntoView({ block: "nearest" });
  }
}

/** @type {(workflow: Api["Workflow"], changed: () => unknown, signal: AbortSignal) => Promise<Child>} */
export async function editor(workflow, changed, signal) {
  const { name } = workflow;
  const [source, drawing, trial, pinned, state] = [
    new Source(),
    h("div.graph", { tabindex: 0 }),
    h("div", { role: "status" }),
    h("div"),
    h("span.muted"),
  ];
  let [saved, { pins }] = await Promise.all([get(["workflows", name, "source"]), get(["workflows", name, "pins"])]);
  /** Of the last test run. @type {Api["Step"][]} */
  let steps = [];
  /** @type {string | undefined} */
  let lastInput;
  let following = new AbortController();
  // What was typed outlasts a visit to another page.
  const unsaved = () => `unsaved ${name} ${saved.version}`;
  const isChanged = () => source.area.value !== saved.text.replace(/\r\n?/g, "\n");

  function draw() {
    const tones = new Map(steps.map((step) => [step.name, TONES[step.status] ?? "held"]));
    fill(
      drawing,
      h(
        "div.branch",
        {},
        h("span.label", {}, "Start"),
        graph(saved.steps, { pins, tones, choose: (line) => source.select(line) }),
        h("span.label", {}, "End"),
      ),
    );
    fill(state, saved.file, " ", isChanged() && tag("Not saved"));
    const names = [
      ...new Set([...Object.keys(pins), ...steps.filter((step) => "output" in step).map((step) => step.name)]),
    ];
    fill(pinned, names.length > 0 && table(["Step", "Output", ""], names.map(pinRow)));
  }

  /** @param {string} step */
  function pinRow(step) {
    const isPinned = Object.hasOwn(pins, step);
    const value = isPinned ? pins[step] : steps.findLast(({ name }) => name === step)?.output;
    /** @type {(body: unknown, method: "PUT" | "DELETE") => Promise<void>} */
    const change = async (body, method) =>
      void [({ pins } = await act(["workflows", name, "pins", step], body, method)), draw()];
    const content = () => [
      h("p", {}, "Test runs get this output from the step, which then does nothing."),
      textArea("Output, as JSON", "output", JSON.stringify(value, null, 2)),
    ];
    const pin = () =>
      ask({
        title: `Pin “${step}”`,
        confirm: "Pin",
        content: content(),
        submit: ({ output }) => change(jsonOf(output), "PUT"),
      });
    const buttons = [
      button(isPinned ? "Edit" : "Pin", "developer", pin),
      isPinned && button("Unpin", "developer", () => change({}, "DELETE")),
    ];
    return [
      [step, " ", isPinned && tag("Pinned")],
      h("code.cut", {}, JSON.stringify(value).slice(0, 200)),
      h("div.actions", {}, buttons),
    ];
  }

  /** Gives whether the draft is now what was typed. */
  async function save() {
    if (!isChanged()) return true;
    if ((await get(["workflows", name])).draftVersion !== saved.version) {
      throw new Error("Someone else has changed the draft. Copy your text, and load the page again.");
    }
    try {
      const [deployed] = (await act(["deployments"], { files: { [saved.file]: source.area.value }, draft: true }))
        .workflows;
      sessionStorage.removeItem(unsaved());
      if (deployed.name !== name) return void go(pageAt(["workflows", deployed.name]));
    } catch (error) {
      if (!(error instanceof Refusal) || error.problems.length === 0) throw error;
      return void source.mark(error.problems);
    }
    [saved] = await Promise.all([get(["workflows", name, "source"]), changed()]);
    draw();
    return true;
  }

  /** @type {(id: string, isAwaited?: boolean) => void} */
  function follow(id, isAwaited = false) {
    following.abort();
    const current = AbortSignal.any([signal, (following = new AbortController()).signal]);
    keepFresh(current, 200, async () => {
      if (isAwaited && (await get(["workflows", name])).listening?.runId === id)
        return new Promise((resolve) => setTimeout(resolve, 800));
      const run = await get(["runs", id], { wait: "500ms" }).catch((error) =>
        error.code === "RUN_NOT_FOUND" ? null : Promise.reject(error),
      );
      const latest = run ? (await get(["runs", id, "steps"], { limit: 200 })).steps : [];
      if (current.aborted) return false;
      steps = latest;
      const output = run && "output" in run && h("code.cut", {}, JSON.stringify(run.output).slice(0, 300));
      fill(
        trial,
        run &&
          h("div.trial", {}, badge(run.state, run.status), h("span", {}, "Test run ", runLink(id)), why(run) || output),
      );
      draw();
      return run !== null && !run.finishedAt;
    });
  }

  /** @param {string | null} [id] of the run that the next trigger starts */
  function awaitTrigger(id) {
    if (!id) return;
    const stop = button("Stop listening", "developer", () => act(["workflows", name, "listen"], {}, "DELETE"));
    fill(
      trial,
      h("div.trial", {}, badge("running", "listening"), "The next real trigger starts a test run of the draft.", stop),
    );
    follow(id, true);
  }

  /** @type {(label: string, work: () => unknown, kind?: string) => Child} */
  const afterSaving = (label, work, kind) => button(label, "developer", async () => (await save()) && work(), kind);
  /** @param {Api["Run"] & { typed: string }} run */
  const tested = (run) => [(lastInput = run.typed), follow(run.id)];
  const publish = () =>
    act(["workflows", name, "publish"], { version: saved.version }).then(() => [toast("Published."), changed()]);
  const buttons = [
    afterSaving("Save draft", () => toast("The draft is saved.")),
    afterSaving("Test", () => askToRun(workflow, true, tested, lastInput)),
    afterSaving("Listen", async () => awaitTrigger((await act(["workflows", name, "listen"])).runId)),
    afterSaving(
      "Publish",
      () => ask({ title: "Publish", content: h("p", {}, `New runs of ${name} will use this draft.`), submit: publish }),
      "primary",
    ),
  ];

  source.area.value = sessionStorage.getItem(unsaved()) ?? saved.text;
  source.area.addEventListener("input", () => [sessionStorage.setItem(unsaved(), source.area.value), draw()]);
  source.mark([]);
  draw();
  if (workflow.listening) awaitTrigger(workflow.listening.runId);
  const head = h("div.card-head", {}, h("h2", {}, "Draft"), state, h("div.actions", {}, buttons));
  return h("section.card", {}, head, trial, h("div.editor", {}, source.element, drawing), pinned);
}
