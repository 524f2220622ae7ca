// One workflow: its triggers, schedules and versions.
import { act, can, get } from "../api.js";
import { fill, h, pageAt } from "../dom.js";
import { ask } from "../forms.js";
import { badge, button, card, facts, heading, runLink, table, tag, time } from "../parts.js";
import { moment, titled, triggerText } from "../words.js";
import { editor } from "./flow-editor.js";
import { open } from "./run-actions.js";
import { askToRun, standing } from "./workflows.js";

/** @param {Api["Workflow"]} workflow */
function summary({ name, triggers, webhookUrl, workflowId, concurrency, throttle, publishedAt }) {
  const described = triggers.map((trigger) => tag([triggerText(trigger), trigger.if && ` if ${trigger.if}`]));
  return facts({
    Triggers: described.length > 0 ? h("div.tags", {}, described) : "None; it is started by name",
    Webhook:
      webhookUrl &&
      button(
        "Show its URL",
        "operator",
        () => ask({ title: "Whoever has this URL can start runs", content: h("code.secret", {}, webhookUrl) }),
        "quiet",
      ),
    "Workflow id": workflowId && h("code", {}, workflowId),
    Concurrency: concurrency && `${concurrency.limit} at once${concurrency.key ? ` for each ${concurrency.key}` : ""}`,
    Throttle: throttle && `${throttle.limit} in ${throttle.period}`,
    Published: publishedAt && moment(publishedAt),
    Runs: h("a", { href: pageAt(["runs"], { workflow: name, includeTest: true }) }, "Show its runs"),
  });
}

/** @type {(schedule: Api["Schedule"], changed: () => unknown) => Child[]} */
function scheduleRow(schedule, changed) {
  const { workflow, name, status, nextTimes, lastRun, heldUpBy } = schedule;
  const action = status === "paused" ? "resume" : "pause";
  const fire = () =>
    ask({
      title: "Fire now",
      content: h("p", {}, `This starts a run of ${workflow} as ${name} would.`),
      submit: () => act(["schedules", workflow, name, "fire"]).then(open),
    });
  return [
    [h("strong", {}, name), h("p.muted", {}, triggerText(schedule))],
    [badge(status === "paused" ? "held" : "worked", status), h("p.muted", {}, heldUpBy)],
    nextTimes.slice(0, 3).map((at) => h("p", {}, moment(at))),
    lastRun ? runLink(lastRun.id) : "–",
    h(
      "div.actions",
      {},
      button(titled(action), "operator", () => act(["schedules", workflow, name, action]).then(changed)),
      button("Fire now", "operator", fire),
    ),
  ];
}

/** @type {(name: string, version: Api["Version"], changed: () => unknown) => Child[]} */
function versionRow(name, { version, deployedAt, published, draft }, changed) {
  const title = draft ? "Publish" : "Roll back to this";
  const content = () => h("p", {}, `New runs of ${name} will use ${version}. Runs that are open keep their versions.`);
  const publish = () =>
    ask({ title, content: content(), submit: () => act(["workflows", name, "publish"], { version }).then(changed) });
  const marks = [published && badge("worked", "published"), " ", draft && !published && tag("Draft")];
  return [h("span.mono", {}, version), marks, time(deployedAt), !published && button(title, "developer", publish)];
}

/** @param {Visit} visit */
export async function workflowPage({ names: [name], signal }) {
  const [badges, buttons, about, rest] = [h("span.tags"), h("div.actions"), card(null), h("div.stack")];

  async function refresh() {
    const [workflow, { versions }, { schedules }] = await Promise.all([
      get(["workflows", name]),
      get(["workflows", name, "versions"]),
      get(["schedules"], { workflow: name }),
    ]);
    /** @type {(label: string, action: "pause" | "resume" | "on") => Child} */
    const control = (label, action) => button(label, "operator", () => act(["workflows", name, action]).then(refresh));
    const consequence = h("p", {}, "Starts are refused and its triggers start nothing. Runs that are open go on.");
    const turnOff = () =>
      ask({
        title: "Turn off",
        danger: true,
        content: consequence,
        submit: () => act(["workflows", name, "off"]).then(refresh),
      });
    const whileOn = [
      workflow.status === "paused" ? control("Resume", "resume") : control("Pause", "pause"),
      button("Turn off", "operator", turnOff),
      button("Run now", "operator", () => askToRun(workflow, false), "primary"),
    ];
    fill(badges, standing(workflow), workflow.description);
    fill(buttons, workflow.status === "off" ? workflow.version && control("Turn on", "on") : whileOn);
    fill(about, summary(workflow));
    fill(
      rest,
      schedules.length > 0 &&
        card(
          "Schedules",
          table(
            ["Schedule", "Status", "Next times", "Last run", ""],
            schedules.map((it) => scheduleRow(it, refresh)),
          ),
        ),
      card(
        "Versions",
        table(
          ["Version", "Status", "Deployed", ""],
          versions.map((it) => versionRow(name, it, refresh)),
        ),
      ),
    );
    return workflow;
  }

  const workflow = await refresh();
  const flow = workflow.kind === "flow" && can("developer") && (await editor(workflow, refresh, signal));
  return [heading(name, badges, buttons), about, flow, rest];
}
