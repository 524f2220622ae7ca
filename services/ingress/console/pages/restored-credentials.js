// The credentials that came from a backup, and do not work until an admin confirms them.
import { get, mutate } from "../api.js";
import { h, navigate } from "../dom.js";
import { openDialog } from "../forms.js";
import { button, card, table } from "../parts.js";

const WARNING =
  "Whoever holds a confirmed credential can use it again. " +
  "First revoke or replace whatever was revoked or replaced after the backup was made.";

/** @type {(title: string, body: Api["Confirmation"]) => void} */
function openConfirmDialog(title, body) {
  openDialog({
    title,
    confirm: "Confirm",
    content: h("p", {}, WARNING),
    submit: () => mutate(["restored-credentials", "confirm"], body).then(() => navigate()),
  });
}

/** @param {Api["RestoredCredential"]} credential */
function describe({ type, owner, name, role, platformAdmin }) {
  if (type === "webhookUrl") return "Webhook URL";
  if (type === "natsPassword") return "NATS password";
  return ["API key", platformAdmin ? "platform admin" : role, owner, name].filter(Boolean).join(" · ");
}

/** @type {(organization: string, credentials: Api["RestoredCredential"][]) => Child} */
function ofOrganization(organization, credentials) {
  const rows = credentials.map((credential) => [
    h("span.mono", {}, credential.id),
    describe(credential),
    button("Confirm", "admin", () =>
      openConfirmDialog(`Confirm ${credential.id}`, { organization, ids: [credential.id] }),
    ),
  ]);
  const confirmAll = () => openConfirmDialog(`Confirm all of ${organization}`, { organization, all: true });
  const head = h(
    "div.card-head",
    {},
    h("h2", {}, `Restored credentials of ${organization}`),
    h("span.muted", {}, "They came from a backup, and do not work until you confirm them."),
    button("Confirm all", "admin", confirmAll),
  );
  return card(null, head, table(["Credential", "What it is", ""], rows));
}

/** Returns a card for each organization that has restored credentials. */
export async function restoredCredentials() {
  const all = (await get(["restored-credentials"])).credentials;
  const organizations = new Set(all.map((credential) => credential.organization));
  return [...organizations].map((name) =>
    ofOrganization(
      name,
      all.filter((credential) => credential.organization === name),
    ),
  );
}
