// The inbox of approvals.
import { get, mutate, poll } from "../api.js";
import { consoleUrl, fill, h } from "../dom.js";
import { input, openDialog } from "../forms.js";
import { button, card, empty, heading, jsonView, time, toast } from "../parts.js";
import { humanize } from "../words.js";

/**
 * Creates the buttons that decide an approval. Each opens a dialog that repeats the question, because a refresh may
 * move the list under the pointer.
 * @type {(approval: Api["Approval"], onDecided: () => unknown) => Child}
 */
export function decisions({ id, name, message }, onDecided) {
  /** @type {(label: string, decision: Api["Choosable"], kind: string) => Child} */
  function choice(label, decision, kind) {
    /** @param {FormValues} values */
    const submit = (values) =>
      mutate(["approvals", id], { decision, ...values }).then(() => {
        toast(`${humanize(decision)}.`);
        onDecided();
      });
    const open = () =>
      openDialog({
        title: label,
        danger: kind === "plain",
        content: [h("p", {}, message ?? name), input("Comment (optional)", "comment")],
        submit,
      });
    return button(label, "operator", open, kind);
  }
  return h(
    "div.actions",
    { "data-id": id },
    choice("Reject", "rejected", "plain"),
    choice("Approve", "approved", "primary"),
  );
}

/** @param {Visit} visit */
export async function approvals({ query, signal }) {
  const container = h("div.stack");
  /** @param {Api["Approval"]} approval */
  function item(approval) {
    const { name, message, data, runId, workflow, workflowId, requestedAt, expiresAt } = approval;
    const run = h("a", { href: consoleUrl(["runs", runId]) }, `${workflow} ${workflowId ?? runId.slice(-8)}`);
    const about = h(
      "p.muted",
      {},
      run,
      ` · ${name} · asked `,
      time(requestedAt),
      expiresAt && [" · expires ", time(expiresAt)],
    );
    const question = h(
      "div.question",
      {},
      h("div", {}, h("h2", {}, message ?? name), about),
      decisions(approval, refresh),
    );
    return h("article.card.approval", {}, question, data !== undefined && jsonView(data, "data"));
  }
  async function refresh() {
    const { approvals, nextCursor } = await get(["approvals"], { cursor: query.get("cursor") });
    const older =
      nextCursor &&
      h("div.more", {}, h("a", { href: consoleUrl(["approvals"], { cursor: nextCursor }) }, "Older approvals"));
    const none = card(
      null,
      empty("Nothing waits for a decision", "A run that calls ", h("code", {}, "step.approval"), " shows up here."),
    );
    fill(container, approvals.length > 0 ? approvals.map(item) : none, older);
  }
  await refresh();
  poll(signal, 3000, refresh);
  return [heading("Approvals", "Runs that are held until a person decides."), container];
}
