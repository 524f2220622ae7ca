// The page of a single workflow, with its triggers, schedules and versions.
import { can, get, mutate } from "../api.js";
import { consoleUrl, fill, h } from "../dom.js";
import { openDialog } from "../forms.js";
import { badge, button, card, definitionList, heading, runLink, table, tag, time } from "../parts.js";
import { formatDateTime, humanize, triggerText } from "../words.js";
import { editor } from "./flow-editor.js";
import { openRun } from "./run-actions.js";
import { openRunDialog, statusBadges } from "./workflows.js";

/** @param {Api["Workflow"]} workflow */
function summary({ name, triggers, webhookUrl, workflowId, concurrency, throttle, publishedAt }) {
  const described = triggers.map((trigger) => tag([triggerText(trigger), trigger.if && ` if ${trigger.if}`]));
  return definitionList({
    Triggers: described.length > 0 ? h("div.tags", {}, described) : "None; it is started by name",
    Webhook:
      webhookUrl &&
      button(
        "Show its URL",
        "operator",
        () => openDialog({ title: "Whoever has this URL can start runs", content: h("code.secret", {}, webhookUrl) }),
        "quiet",
      ),
    "Workflow id": workflowId && h("code", {}, workflowId),
    Concurrency: concurrency && `${concurrency.limit} at once${concurrency.key ? ` for each ${concurrency.key}` : ""}`,
    Throttle: throttle && `${throttle.limit} in ${throttle.period}`,
    Published: publishedAt && formatDateTime(publishedAt),
    Runs: h("a", { href: consoleUrl(["runs"], { workflow: name, includeTest: true }) }, "Show its runs"),
  });
}

/** @type {(schedule: Api["Schedule"], onChange: () => unknown) => Child[]} */
function scheduleRow(schedule, onChange) {
  const { workflow, name, status, nextTimes, lastRun, heldUpBy } = schedule;
  const action = status === "paused" ? "resume" : "pause";
  const fire = () =>
    openDialog({
      title: "Fire now",
      content: h("p", {}, `This starts a run of ${workflow} as ${name} would.`),
      submit: () => mutate(["schedules", workflow, name, "fire"]).then(openRun),
    });
  return [
    [h("strong", {}, name), h("p.muted", {}, triggerText(schedule))],
    [badge(status === "paused" ? "held" : "worked", status), h("p.muted", {}, heldUpBy)],
    nextTimes.slice(0, 3).map((at) => h("p", {}, formatDateTime(at))),
    lastRun ? runLink(lastRun.id) : "–",
    h(
      "div.actions",
      {},
      button(humanize(action), "operator", () => mutate(["schedules", workflow, name, action]).then(onChange)),
      button("Fire now", "operator", fire),
    ),
  ];
}

/** @type {(name: string, version: Api["Version"], onChange: () => unknown) => Child[]} */
function versionRow(name, { version, deployedAt, published, draft }, onChange) {
  const title = draft ? "Publish" : "Roll back to this";
  const content = () => h("p", {}, `New runs of ${name} will use ${version}. Runs that are open keep their versions.`);
  const publish = () =>
    openDialog({
      title,
      content: content(),
      submit: () => mutate(["workflows", name, "publish"], { version }).then(onChange),
    });
  const tags = [published && badge("worked", "published"), " ", draft && !published && tag("Draft")];
  return [h("span.mono", {}, version), tags, time(deployedAt), !published && button(title, "developer", publish)];
}

/** @param {Visit} visit */
export async function workflowPage({ names: [name], signal }) {
  const badges = h("span.tags");
  const buttons = h("div.actions");
  const about = card(null);
  const rest = h("div.stack");

  async function refresh() {
    const [workflow, { versions }, { schedules }] = await Promise.all([
      get(["workflows", name]),
      get(["workflows", name, "versions"]),
      get(["schedules"], { workflow: name }),
    ]);
    /** @type {(label: string, action: "pause" | "resume" | "on") => Child} */
    const control = (label, action) =>
      button(label, "operator", () => mutate(["workflows", name, action]).then(refresh));
    const consequence = h("p", {}, "Starts are refused and its triggers start nothing. Runs that are open go on.");
    const turnOff = () =>
      openDialog({
        title: "Turn off",
        danger: true,
        content: consequence,
        submit: () => mutate(["workflows", name, "off"]).then(refresh),
      });
    const whileOn = [
      workflow.status === "paused" ? control("Resume", "resume") : control("Pause", "pause"),
      button("Turn off", "operator", turnOff),
      button("Run now", "operator", () => openRunDialog(workflow, false), "primary"),
    ];
    fill(badges, statusBadges(workflow), workflow.description);
    fill(buttons, workflow.status === "off" ? workflow.version && control("Turn on", "on") : whileOn);
    fill(about, summary(workflow));
    fill(
      rest,
      schedules.length > 0 &&
        card(
          "Schedules",
          table(
            ["Schedule", "Status", "Next times", "Last run", ""],
            schedules.map((schedule) => scheduleRow(schedule, refresh)),
          ),
        ),
      card(
        "Versions",
        table(
          ["Version", "Status", "Deployed", ""],
          versions.map((version) => versionRow(name, version, refresh)),
        ),
      ),
    );
    return workflow;
  }

  const workflow = await refresh();
  const flow = workflow.kind === "flow" && can("developer") && (await editor(workflow, refresh, signal));
  return [heading(name, badges, buttons), about, flow, rest];
}
