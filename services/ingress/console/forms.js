// Form fields, and the dialogs that ask the user to confirm an action.
import { parse } from "./api.js";
import { fill, h } from "./dom.js";

/** @type {(label: string, control: Child) => HTMLElement} */
const labelled = (label, control) => h("label.field", {}, h("span", {}, label), control);

/** @type {(label: string, name: string, attributes?: Record<string, unknown>) => HTMLElement} */
export const input = (label, name, attributes = {}) =>
  labelled(label, h("input", { name, autocomplete: "off", ...attributes }));

/** @type {(label: string, name: string, text?: string) => HTMLElement} */
export const textArea = (label, name, text = "") =>
  labelled(label, h("textarea.mono", { name, rows: 7, spellcheck: "false" }, text));

/** @type {(label: string, name: string, options: Record<string, string>, selected?: string | null) => HTMLElement} */
export function select(label, name, options, selected) {
  const items = Object.entries(options).map(([value, text]) =>
    h("option", { value, selected: value === selected }, text),
  );
  return labelled(label, h("select", { name }, items));
}

/** @type {(label: string, name: string, checked?: boolean) => HTMLElement} */
export const checkbox = (label, name, checked) =>
  h("label.check", {}, h("input", { type: "checkbox", name, value: "true", checked }), label);

/** @type {(form: Element) => FormValues} */
export const valuesOf = (form) =>
  Object.fromEntries(
    [...new FormData(/** @type {HTMLFormElement} */ (form))].map(([name, value]) => [name, String(value)]),
  );

/**
 * Parses the JSON in a form field. An empty field is parsed as null.
 * @param {string} text
 */
export function jsonOf(text) {
  try {
    return parse(text.trim() || "null");
  } catch (cause) {
    throw new Error(`This is not JSON: ${/** @type {Error} */ (cause).message}`, { cause });
  }
}

/**
 * Creates a form. If `submit` throws, the form shows the error and keeps the user's input.
 * @type {(content: Child, buttons: Child, submit: (values: FormValues) => unknown) => HTMLElement}
 */
export function form(content, buttons, submit) {
  const problem = h("p.problem", { role: "alert" });
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    await (async () => submit(valuesOf(element)))().catch((error) => fill(problem, error.message));
    element.ariaBusy = null;
  }
  const element = h("form.stack", { onsubmit }, content, problem, h("div.actions", {}, buttons));
  return element;
}

/**
 * Opens a modal dialog. Without `submit`, the dialog only shows its content and a button that closes it.
 * @param {{ title: string, content: Child, confirm?: string, danger?: boolean, submit?: (values: FormValues) => unknown }} options
 */
export function openDialog({ title, content, confirm = title, danger = false, submit }) {
  const dialog = /** @type {HTMLDialogElement} */ (
    /** @type {Element} */ (h("dialog", { "aria-label": title, onclose: () => dialog.remove() }))
  );
  const buttons = [
    h("button.plain", { type: "button", onclick: () => dialog.close() }, "Close"),
    submit && h(danger ? "button.danger" : "button.primary", {}, confirm),
  ];
  dialog.append(
    h("h2", {}, title),
    form(content, buttons, async (values) => {
      await submit?.(values);
      dialog.close();
    }),
  );
  document.body.append(dialog);
  dialog.showModal();
}
