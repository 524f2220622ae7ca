// The buttons and dialogs for the actions on a run.
import { mutate } from "../api.js";
import { consoleUrl, h, navigate } from "../dom.js";
import { checkbox, input, jsonOf, openDialog, select, textArea } from "../forms.js";
import { button, toast } from "../parts.js";
import { humanize } from "../words.js";

/** @type {Record<Api["BatchAction"], string>} */
export const CONSEQUENCES = {
  cancel: "The code is asked to stop. It can clean up, and its undos run.",
  terminate: "It ends at once, with no clean-up and no undo.",
  rerun: "A new run starts from the top with new idempotency keys, so every change is made again.",
  reset:
    "A new run keeps the earlier results and goes on from there. No change is made again that has taken effect or may have, unless you allow that. A run that is still open is terminated.",
  release:
    "The run was restored from a backup, and the original may have carried it on since. Once it is released, it makes its changes, even if the original has made them too.",
};

/** @param {Api["Run"]} run */
export const openRun = (run) => navigate(consoleUrl(["runs", run.id]));

/** @type {(title: string, id: string, action: "rerun" | "reset", from?: Pick<Api["Reset"], "step" | "occurrence">) => void} */
export function openResetOrRerunDialog(title, id, action, from = {}) {
  const version = select("Code", "version", { same: "The same version", published: "The published version" });
  const resend = checkbox("Allow it to repeat changes that may have taken effect", "resend");
  const content = [h("p", {}, CONSEQUENCES[action]), version, resend];
  openDialog({
    title,
    content,
    confirm: "Start the new run",
    submit: (values) => mutate(["runs", id, action], { ...values, ...from, resend: "resend" in values }).then(openRun),
  });
}

/** @type {(id: string, effect: Api["UnknownEffect"]) => void} */
export function openOutputDialog(id, { step, occurrence }) {
  const explanation = `A new run goes on as if “${step}” had returned this. The step is not run again.`;
  openDialog({
    title: "It has taken effect",
    content: [h("p", {}, explanation), textArea("The step's output, as JSON", "output")],
    confirm: "Start the new run",
    submit: ({ output }) => mutate(["runs", id, "reset"], { step, occurrence, output: jsonOf(output) }).then(openRun),
  });
}

/** @type {(run: Api["Run"], onChange: () => unknown) => Child} */
export function actions({ id, status, finishedAt, waitingOn, waitingStep, needsRelease, resetRunId }, onChange) {
  /** @type {(label: string, action: "cancel" | "terminate" | "release") => Child} */
  const stop = (label, action) =>
    button(label, "operator", () => {
      const content = [h("p", {}, CONSEQUENCES[action]), input("Reason (optional)", "reason")];
      openDialog({
        title: `${label} the run`,
        danger: true,
        content,
        submit: (values) => mutate(["runs", id, action], values).then(onChange),
      });
    });
  function signal() {
    const content = [
      input("Name", "name", { required: true, value: waitingOn === "signal" && waitingStep }),
      textArea("Body, as JSON", "body"),
    ];
    /** @param {FormValues} values */
    const submit = ({ name, body }) =>
      mutate(["runs", id, "signals", name], jsonOf(body)).then(() => toast(`Sent ${name}.`));
    openDialog({ title: "Send a signal", confirm: "Send", content, submit });
  }
  const rerun = button("Re-run", "operator", () => openResetOrRerunDialog("Run it again", id, "rerun"));
  if (["failed", "timed_out"].includes(status) && !resetRunId) {
    return [
      rerun,
      button(
        "Reset to the failed step",
        "operator",
        () => openResetOrRerunDialog("Reset to the failed step", id, "reset"),
        "primary",
      ),
    ];
  }
  const action = status === "paused" ? "resume" : "pause";
  // `data-step` forces a new button when the waiting step changes, so that the dialog suggests the right signal name.
  const signalling = h("span", { "data-step": waitingStep }, button("Signal", "operator", signal));
  const pause = button(humanize(action), "operator", () => mutate(["runs", id, action]).then(onChange));
  const release = needsRelease && stop("Release", "release");
  return finishedAt ? rerun : [release, signalling, pause, stop("Cancel", "cancel"), stop("Terminate", "terminate")];
}
