// Secrets, API keys and organizations.
import { get, mutate } from "../api.js";
import { h, navigate } from "../dom.js";
import { input, openDialog, select, textArea } from "../forms.js";
import { button, card, empty, heading, table, tag, time } from "../parts.js";
import { humanize } from "../words.js";
import { restoredCredentials } from "./restored-credentials.js";

const ROLES = {
  viewer: "Viewer: reads",
  operator: "Operator: also starts, approves and stops",
  developer: "Developer: also deploys, and reads payloads",
  admin: "Admin: also manages keys",
  worker: "Worker: only takes tasks",
};

/** @type {(label: string, title: string, consequence: string, path: ["secrets" | "keys", string]) => Child} */
const deleteButton = (label, title, consequence, path) =>
  button(label, "developer", () =>
    openDialog({
      title,
      confirm: label,
      danger: true,
      content: h("p", {}, consequence),
      submit: () => mutate(path, {}, "DELETE").then(() => navigate()),
    }),
  );

/** @param {Record<string, Child>} credentials */
function showOnce(credentials) {
  navigate();
  const fields = Object.entries(credentials).map(([name, text]) =>
    h("div.field", {}, h("span", {}, name), h("code.secret", {}, text)),
  );
  openDialog({ title: "Copy this now", content: [h("p", {}, "It is not shown again."), fields] });
}

export async function secrets() {
  /** @param {string} [existingName] */
  function set(existingName) {
    const content = [
      input("Name", "name", { required: true, value: existingName, readonly: Boolean(existingName) }),
      textArea("Value", "value"),
    ];
    openDialog({
      title: "Set a secret",
      confirm: "Save",
      content,
      submit: ({ name, value }) => mutate(["secrets", name], { value }, "PUT").then(() => navigate()),
    });
  }
  /** @param {Api["Secret"]} secret */
  const row = ({ name, updatedAt }) => [
    h("span.mono", {}, name),
    time(updatedAt),
    h(
      "div.actions",
      {},
      button("Replace", "developer", () => set(name)),
      deleteButton("Delete", `Delete ${name}`, "Steps that read it will fail.", ["secrets", name]),
    ),
  ];
  const list = table(
    ["Name", "Updated", ""],
    (await get(["secrets"])).secrets.map(row),
    empty("No secrets", "A step reads one with ", h("code", {}, "secrets.get"), "."),
  );
  return [
    heading(
      "Secrets",
      "Encrypted, masked in what runs show, and never shown again.",
      button("New secret", "developer", () => set(), "primary"),
    ),
    card(null, list),
  ];
}

export async function keys() {
  function create() {
    const content = [
      input("Owner", "owner", { required: true, placeholder: "ada@example.com" }),
      input("Name (optional)", "name"),
      select("Role", "role", ROLES),
    ];
    /** @param {FormValues} values */
    const submit = async ({ owner, name, role }) => {
      const key = await mutate(["keys"], { owner, name: name || null, role: /** @type {Api["Role"]} */ (role) });
      showOnce({ "API key": key.apiKey });
    };
    openDialog({ title: "New API key", confirm: "Create", content, submit });
  }
  /** @param {Api["Key"]} key */
  const row = ({ id, owner, name, role, platformAdmin, createdAt, unconfirmed }) => [
    h("span.mono", {}, id),
    owner ?? "–",
    name ?? "–",
    [humanize(role), " ", platformAdmin && tag("Platform admin"), " ", unconfirmed && tag("Unconfirmed")],
    time(createdAt),
    deleteButton("Revoke", `Revoke ${id}`, "Programs that use it are refused, and its sessions end.", ["keys", id]),
  ];
  const list = table(["Key", "Owner", "Name", "Role", "Created", ""], (await get(["keys"])).keys.map(row));
  return [
    heading("Keys", "Who may use this organization’s API and console.", button("New key", "admin", create, "primary")),
    await restoredCredentials(),
    card(null, list),
  ];
}

export async function organizations() {
  function create() {
    /** @param {FormValues} values */
    async function submit({ name, owner }) {
      const { apiKey, natsUrl } = await mutate(["orgs"], { name, owner: owner || null });
      showOnce({ "Its first API key": apiKey, "Its NATS URL": natsUrl });
    }
    openDialog({
      title: "New organization",
      confirm: "Create",
      content: [input("Name", "name", { required: true }), input("Owner of its first key (optional)", "owner")],
      submit,
    });
  }
  /** @param {Api["Organization"]} organization */
  function change({ name, plan, pool, concurrency }) {
    const content = [
      input("Plan", "plan", { value: plan, placeholder: "standard" }),
      input("Pool of executors", "pool", { value: pool, placeholder: "default" }),
      input("Runs at once", "concurrency", { value: concurrency, type: "number", min: 1 }),
    ];
    /** @param {FormValues} values */
    const submit = ({ plan, pool, concurrency }) =>
      mutate(
        ["orgs", name],
        { plan: plan || null, pool: pool || null, concurrency: Number(concurrency) || null },
        "PATCH",
      ).then(() => navigate());
    openDialog({ title: `Change ${name}`, confirm: "Save", content, submit });
  }
  /** @param {Api["Organization"]} organization */
  const row = (organization) => [
    h("strong", {}, organization.name),
    organization.plan ?? "standard",
    organization.pool ?? "default",
    organization.concurrency ?? "–",
    organization.shard,
    button("Change", "admin", () => change(organization)),
  ];
  const list = table(["Name", "Plan", "Pool", "Runs at once", "Shard", ""], (await get(["orgs"])).orgs.map(row));
  return [
    heading(
      "Organizations",
      "Each has its own workflows, runs, keys and secrets.",
      button("New organization", "admin", create, "primary"),
    ),
    card(null, list),
  ];
}
