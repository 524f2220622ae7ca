// Helpers that create elements and URLs. Nothing here parses HTML, so text can never be interpreted as markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "title"]);

/** @type {(children: Child) => (Node | string)[]} */
const nodes = (children) =>
  /** @type {unknown[]} */ ([children]).flat(9).flatMap((child) => {
    if (child instanceof Node) return [/** @type {Node | string} */ (child)];
    return child === false || child === null || child === undefined ? [] : [String(child)];
  });

/**
 * Creates an element.
 * @param {string} selector A tag with optional classes, such as "button.primary"
 * @param {Record<string, unknown>} [attributes] Event handlers such as `onclick` are functions. `style` is an object.
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const created = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const element = /** @type {HTMLInputElement} */ (created);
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
 * Replaces an element's children, unless the new children are equal to the old. The focus moves to the new control
 * that has the same `data-key` or text as the focused control.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const updated = h("div", {}, children);
  const isSame = [...updated.childNodes].every((node, index) => node.isEqualNode(element.childNodes[index] ?? null));
  if (isSame && updated.childNodes.length === element.childNodes.length) return;
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...updated.childNodes);
  /** @type {(control: Element) => string | null} */
  const key = (control) => control.getAttribute("data-key") ?? control.textContent;
  const controls = focused ? [...element.querySelectorAll(focused.tagName)] : [];
  const replacement = controls.find((control) => focused && key(control) === key(focused));
  if (replacement instanceof HTMLElement) replacement.focus({ preventScroll: true });
}

/** @type {(parts: string[], query?: object) => string} */
export function buildUrl(parts, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return `/${parts.map(encodeURIComponent).join("/")}${entries.length > 0 ? `?${new URLSearchParams(entries)}` : ""}`;
}

/** @type {(parts: string[], query?: object) => string} */
export const consoleUrl = (parts, query) => buildUrl(["console", ...parts], query);

/**
 * Navigates to a URL. Without a URL, it renders the current page again.
 * @param {string} [url]
 */
export function navigate(url) {
  if (url) history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}
