// Events that could not be used, and signals that no run has read.
import { get, mutate } from "../api.js";
import { consoleUrl, h, navigate } from "../dom.js";
import { jsonOf, openDialog, textArea } from "../forms.js";
import { badge, button, card, empty, heading, runLink, table, tag, time } from "../parts.js";

const EDITABLE_LENGTH = 100_000;

/** @param {Api["DeadLetter"]} letter */
function openReplayDialog({ id, event, signal, workflowId, body }) {
  const text = body && body.length > EDITABLE_LENGTH ? undefined : (body ?? "").replace(/\r\n?/g, "\n");
  /** @param {FormValues} values */
  const submit = ({ input }) =>
    mutate(["dead-letters", id, "replay"], input === text ? {} : { input: jsonOf(input) }).then(() => navigate());
  const content = [
    h("p", {}, `${signal && workflowId ? `The signal is sent to ${workflowId}` : "It is sent again"}, once.`),
    text !== undefined && textArea("Body, which you can correct", "input", text),
  ];
  openDialog({ title: `Replay ${event}`, confirm: "Replay", content, submit });
}

/** @param {Visit} visit */
export async function deadLetters({ query }) {
  const { deadLetters, nextCursor } = await get(["dead-letters"], { cursor: query.get("cursor") });
  /** @param {Api["DeadLetter"]} letter */
  const row = (letter) => [
    [
      h("strong", {}, letter.event),
      h("p.muted", {}, letter.workflow),
      letter.runId && h("p.muted", {}, "Left unread by ", runLink(letter.runId)),
    ],
    [tag(letter.reason.code), h("p", {}, letter.reason.message)],
    h("code.cut", {}, (letter.body ?? letter.bodyHex ?? "The body is lost.").slice(0, 200)),
    time(letter.at),
    letter.replayed
      ? h("div.actions", {}, badge("worked", "replayed"), letter.replayed.runIds.map(runLink))
      : button("Replay", "developer", () => openReplayDialog(letter)),
  ];
  const older =
    nextCursor &&
    h("div.more", {}, h("a", { href: consoleUrl(["dead-letters"], { cursor: nextCursor }) }, "Older dead letters"));
  const list = table(
    ["Event", "Why", "Body", "Came", ""],
    deadLetters.map(row),
    empty("No dead letters", "Every event was of use."),
  );
  return [
    heading("Dead letters", "Events that were of no use, and signals that no run has read."),
    card(null, list, older),
  ];
}
