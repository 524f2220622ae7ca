import { NonRetryableError, workflow } from "stepwell";
import { get, post } from "./service.ts";

interface Question {
  /** The base URL of an API that has `/chat/completions`. The secret MODEL_KEY holds its API key. */
  modelApi: string;
  model: string;
  /** The base URL of the shop's service. */
  api: string;
  text: string;
}

interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

interface Message {
  role: "user" | "assistant" | "tool";
  content: string;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}

const TURNS_MAX = 10;
const ORDER = { type: "object", properties: { order: { type: "integer" } }, required: ["order"] };
const TOOLS = [
  { name: "get_order", description: "Gives an order's items and status", parameters: ORDER },
  { name: "refund_order", description: "Pays an order back, if a person agrees", parameters: ORDER },
].map((definition) => ({ type: "function", function: definition }));

// Each model call and each tool call is a step, so after a crash the conversation continues where it stopped.
export default workflow<Question>({ name: "agent" }, async ({ input, step, secrets }) => {
  async function useTool({ function: call }: ToolCall): Promise<unknown> {
    const { order } = JSON.parse(call.arguments);
    if (!Number.isInteger(order)) throw new Error("order must be a whole number");
    if (call.name === "get_order") return step.run("get order", () => get(`${input.api}/orders/${order}`));
    if (call.name !== "refund_order") throw new Error(`there is no tool ${call.name}`);

    const { decision, comment } = await step.approval("allow", { message: `Refund order ${order}?`, timeout: "1d" });
    if (decision !== "approved") return { decision, comment };
    return step.run("refund order", ({ idempotencyKey }) => post(`${input.api}/refunds`, idempotencyKey, { order }));
  }

  const messages: Message[] = [{ role: "user", content: input.text }];
  for (let turn = 0; turn < TURNS_MAX; turn++) {
    // A model call is a POST, and a POST that got a 5xx or no response is not retried unless its step is `idempotent`.
    // Repeating this call only costs tokens, so the step sets that option. The refund above relies on its idempotency
    // key instead.
    const answer = await step.run("think", async () => callModel(input, await secrets.get("MODEL_KEY"), messages), {
      idempotent: true,
    });
    messages.push(answer);
    if (!answer.tool_calls) return answer.content;

    for (const call of answer.tool_calls) {
      const result = await useTool(call).catch((error) => {
        if (error.name === "CancelledError") throw error;
        return { error: error.message };
      });
      messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
    }
  }
  throw new Error(`the model had no answer after ${TURNS_MAX} turns`);
});

async function callModel({ modelApi, model }: Question, key: string, messages: Message[]): Promise<Message> {
  const response = await fetch(`${modelApi}/chat/completions`, {
    method: "POST",
    headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
    body: JSON.stringify({ model, messages, tools: TOOLS, stream: true }),
  });
  if (!response.ok) {
    const problem = `the model's API answered ${response.status}`;
    if (response.status === 429 || response.status >= 500) throw new Error(problem);
    throw new NonRetryableError(problem);
  }

  const answer: Message = { role: "assistant", content: "" };
  for await (const data of events(response.body!)) {
    if (data === "[DONE]") return answer;
    const { content, tool_calls } = JSON.parse(data).choices[0]?.delta ?? {};
    answer.content += content ?? "";
    for (const { index, id, function: piece } of tool_calls ?? []) {
      answer.tool_calls ??= [];
      answer.tool_calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
      answer.tool_calls[index].function.arguments += piece.arguments ?? "";
    }
  }
  throw new Error("the model's answer broke off");
}

/** Yields the data of each server-sent event as it arrives. */
async function* events(body: ReadableStream<Uint8Array>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const bytes of body) {
    const lines = (rest + decoder.decode(bytes, { stream: true })).split("\n");
    rest = lines.pop()!;
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length).trim());
  }
}
