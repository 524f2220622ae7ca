// The list of workflows.
import { get, mutate } from "../api.js";
import { consoleUrl, h } from "../dom.js";
import { input, jsonOf, openDialog, textArea } from "../forms.js";
import { badge, button, card, empty, heading, table, tag, time } from "../parts.js";
import { triggerText } from "../words.js";
import { openRun } from "./run-actions.js";

/** @param {Api["Workflow"]} workflow */
export const statusBadges = ({ status, version, draftVersion }) => [
  badge(/** @type {Record<string, string>} */ ({ live: "worked", paused: "held" })[status] ?? "cancelled", status),
  version !== draftVersion && [" ", tag("Unpublished draft")],
];

/**
 * The parts of a JSON Schema that a sample input is built from.
 * @typedef {{ type?: string, default?: unknown, properties?: Record<string, InputSchema> }} InputSchema
 */

/**
 * Returns a sample input that the user can edit.
 * @type {(schema?: InputSchema) => unknown}
 */
function sample(schema) {
  if (schema?.properties)
    return Object.fromEntries(Object.entries(schema.properties).map(([name, field]) => [name, sample(field)]));
  return (
    schema?.default ??
    /** @type {Record<string, unknown>} */ ({ string: "", number: 0, integer: 0, boolean: false, array: [] })[
      schema?.type ?? ""
    ] ??
    {}
  );
}

/** @type {(workflow: Api["Workflow"], test: boolean, onStarted?: (run: Api["Run"] & { typed: string }) => unknown, lastInput?: string) => void} */
export function openRunDialog({ name, inputSchema }, test, onStarted = openRun, lastInput) {
  const content = [
    test && h("p", {}, "A test run executes the draft. Its requests are real, unless their steps are pinned."),
    textArea(
      "Input, as JSON",
      "input",
      lastInput ?? JSON.stringify(sample(/** @type {InputSchema} */ (inputSchema)), null, 2),
    ),
    !test && input("Workflow id (optional)", "workflowId"),
  ];
  /** @param {FormValues} values */
  async function submit({ input, workflowId }) {
    const run = await mutate(["workflows", name, "runs"], {
      input: jsonOf(input),
      workflowId: workflowId || undefined,
      test,
    });
    onStarted({ ...run, typed: input });
  }
  openDialog({ title: `${test ? "Test" : "Run"} ${name}`, confirm: "Start", content, submit });
}

export async function workflows() {
  /** @param {Api["Workflow"]} workflow */
  const row = (workflow) => [
    [
      h("a.strong", { href: consoleUrl(["workflows", workflow.name]) }, workflow.name),
      h("p.muted", {}, workflow.description),
    ],
    statusBadges(workflow),
    workflow.kind === "flow" ? "Flow" : "Code",
    h(
      "div.tags",
      {},
      workflow.triggers.map((trigger) => tag(triggerText(trigger))),
    ),
    time(workflow.publishedAt),
    workflow.status !== "off" && button("Run now", "operator", () => openRunDialog(workflow, false)),
  ];
  const none = empty(
    "Nothing is deployed",
    h("code", {}, "stepwell init"),
    " writes a starter, and ",
    h("code", {}, "stepwell deploy"),
    " brings it here.",
  );
  const rows = (await get(["workflows"])).workflows.map(row);
  return [
    heading("Workflows", "All that is deployed."),
    card(null, table(["Workflow", "Status", "Kind", "Triggers", "Published", ""], rows, none)),
  ];
}
