// Draws a flow's steps as a graph, from top to bottom.
import { h } from "../dom.js";
import { tag } from "../parts.js";

/**
 * @param {Api["FlowStep"][]} steps
 * @param {{ pins: Record<string, unknown>, tones: Map<string, string>, choose: (line: number) => void }} marks
 *   `tones` has each step's colour from the last test run.
 * @returns {Child}
 */
export function graph(steps, marks) {
  return steps.map(({ id, kind, line, detail, condition, branches }) => {
    const notes = [condition && h("small.mono", {}, `if ${condition}`), detail && h("small.mono", {}, detail)];
    const title = h("span", {}, h("strong", {}, id), tag(kind), Object.hasOwn(marks.pins, id) && tag("Pinned"));
    const tone = marks.tones.get(id);
    const node = h(
      `button.node.${tone ?? "untried"}`,
      { type: "button", "data-line": line, onclick: () => marks.choose(line) },
      title,
      notes,
      tone && h("span.unseen", {}, tone),
    );
    const columns = branches.map((branch) =>
      h("div.branch", {}, h("span.label", {}, branch.label), graph(branch.steps, marks)),
    );
    return [node, columns.length > 0 && h("div.branches", {}, columns)];
  });
}
