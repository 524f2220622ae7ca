// Making elements. Nothing here parses markup, so no text can become any.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "title"]);

/** @type {(children: Child) => (Node | string)[]} */
const nodes = (children) =>
  /** @type {unknown[]} */ ([children]).flat(9).flatMap((child) => {
    if (child instanceof Node) return [/** @type {Node | string} */ (child)];
    return child === false || child === null || child === undefined ? [] : [String(child)];
  });

/**
 * @param {string} selector such as "button.primary"
 * @param {Record<string, unknown>} [attributes] with functions as `onclick` and the like, and `style` as an object
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const element = /** @type {HTMLInputElement} */ (made);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      element.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== undefined && value !== null && value !== false)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Leaves the element alone if nothing differs, and else keeps the focus on the control with the same text.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const fresh = h("div", {}, children);
  const isSame = [...fresh.childNodes].every((node, index) => node.isEqualNode(element.childNodes[index] ?? null));
  if (isSame && fresh.childNodes.length === element.childNodes.length) return;
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...fresh.childNodes);
  /** @type {(control: Element) => string | null} */
  const key = (control) => control.getAttribute("data-key") ?? control.textContent;
  const controls = focused ? [...element.querySelectorAll(focused.tagName)] : [];
  const heir = controls.find((control) => focused && key(control) === key(focused));
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @type {(parts: string[], query?: object) => string} */
export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return `/${parts.map(encodeURIComponent).join("/")}${given.length > 0 ? `?${new URLSearchParams(given)}` : ""}`;
}

/** @type {(parts: string[], query?: object) => string} */
export const pageAt = (parts, query) => address(["console", ...parts], query);

/** With no address, it shows the page anew. @param {string} [to] */
export function go(to) {
  if (to) history.pushState(null, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
}
