// Editing, testing and publishing a flow's draft.
import { ApiError, get, mutate, poll } from "../api.js";
import { consoleUrl, fill, h, navigate } from "../dom.js";
import { jsonOf, openDialog, textArea } from "../forms.js";
import { badge, button, runLink, table, tag, toast } from "../parts.js";
import { statusDetail } from "../words.js";
import { graph } from "./flow-graph.js";
import { openRunDialog } from "./workflows.js";

/** @type {Partial<Record<Api["StepStatus"], string>>} */
const TONES = { completed: "worked", failed: "failed", cancelled: "cancelled", running: "running" };

/** A text editor that numbers its lines and marks the lines that have problems. */
class SourceEditor {
  area = h("textarea", {
    "aria-label": "The flow’s text",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => this.mark([]),
  });
  #lines = h("div.lines", { "aria-hidden": "true" });
  #problems = h("div.problems", { role: "alert" });
  element = h("div", {}, h("div.source", {}, h("div", {}, this.#lines, this.area)), this.#problems);

  /**
   * Redraws the lines and lists the problems. The lines are drawn behind the text area and determine its size.
   * @param {Api["Problem"][]} problems
   */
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

/** @type {(workflow: Api["Workflow"], onChange: () => unknown, signal: AbortSignal) => Promise<Child>} */
export async function editor(workflow, onChange, signal) {
  const { name } = workflow;
  const source = new SourceEditor();
  const drawing = h("div.graph", { tabindex: 0 });
  const testStatus = h("div", { role: "status" });
  const pinned = h("div");
  const state = h("span.muted");
  let [saved, { pins }] = await Promise.all([get(["workflows", name, "source"]), get(["workflows", name, "pins"])]);
  /**
   * The steps of the last test run.
   * @type {Api["Step"][]}
   */
  let steps = [];
  /** @type {string | undefined} */
  let lastInput;
  let following = new AbortController();
  // Unsaved text is stored under this key, so that it survives a visit to another page.
  const unsavedKey = () => `unsaved ${name} ${saved.version}`;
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
    const change = async (body, method) => {
      ({ pins } = await mutate(["workflows", name, "pins", step], body, method));
      draw();
    };
    const content = () => [
      h("p", {}, "Test runs get this output from the step, which then does nothing."),
      textArea("Output, as JSON", "output", JSON.stringify(value, null, 2)),
    ];
    const pin = () =>
      openDialog({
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

  /** Saves the editor's text as the draft. Returns true if the draft now matches the text. */
  async function save() {
    if (!isChanged()) return true;
    if ((await get(["workflows", name])).draftVersion !== saved.version) {
      throw new Error("Someone else has changed the draft. Copy your text, and load the page again.");
    }
    try {
      const [deployed] = (await mutate(["deployments"], { files: { [saved.file]: source.area.value }, draft: true }))
        .workflows;
      sessionStorage.removeItem(unsavedKey());
      if (deployed.name !== name) {
        navigate(consoleUrl(["workflows", deployed.name]));
        return false;
      }
    } catch (error) {
      if (!(error instanceof ApiError) || error.problems.length === 0) throw error;
      source.mark(error.problems);
      return false;
    }
    [saved] = await Promise.all([get(["workflows", name, "source"]), onChange()]);
    draw();
    return true;
  }

  /** @type {(id: string, isAwaited?: boolean) => void} */
  function follow(id, isAwaited = false) {
    following.abort();
    following = new AbortController();
    const current = AbortSignal.any([signal, following.signal]);
    poll(current, 200, async () => {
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
        testStatus,
        run &&
          h(
            "div.trial",
            {},
            badge(run.state, run.status),
            h("span", {}, "Test run ", runLink(id)),
            statusDetail(run) || output,
          ),
      );
      draw();
      return run !== null && !run.finishedAt;
    });
  }

  /** @param {string | null} [id] The id of the run that the next trigger starts. */
  function awaitTrigger(id) {
    if (!id) return;
    const stop = button("Stop listening", "developer", () => mutate(["workflows", name, "listen"], {}, "DELETE"));
    fill(
      testStatus,
      h("div.trial", {}, badge("running", "listening"), "The next real trigger starts a test run of the draft.", stop),
    );
    follow(id, true);
  }

  /** @type {(label: string, action: () => unknown, kind?: string) => Child} */
  const afterSaving = (label, action, kind) => button(label, "developer", async () => (await save()) && action(), kind);
  /** @param {Api["Run"] & { typed: string }} run */
  const onTestStarted = (run) => {
    lastInput = run.typed;
    follow(run.id);
  };
  const publish = () =>
    mutate(["workflows", name, "publish"], { version: saved.version }).then(() => {
      toast("Published.");
      onChange();
    });
  const buttons = [
    afterSaving("Save draft", () => toast("The draft is saved.")),
    afterSaving("Test", () => openRunDialog(workflow, true, onTestStarted, lastInput)),
    afterSaving("Listen", async () => awaitTrigger((await mutate(["workflows", name, "listen"])).runId)),
    afterSaving(
      "Publish",
      () =>
        openDialog({
          title: "Publish",
          content: h("p", {}, `New runs of ${name} will use this draft.`),
          submit: publish,
        }),
      "primary",
    ),
  ];

  source.area.value = sessionStorage.getItem(unsavedKey()) ?? saved.text;
  source.area.addEventListener("input", () => {
    sessionStorage.setItem(unsavedKey(), source.area.value);
    draw();
  });
  source.mark([]);
  draw();
  if (workflow.listening) awaitTrigger(workflow.listening.runId);
  const head = h("div.card-head", {}, h("h2", {}, "Draft"), state, h("div.actions", {}, buttons));
  return h("section.card", {}, head, testStatus, h("div.editor", {}, source.element, drawing), pinned);
}
