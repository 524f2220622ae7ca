import { type Trial, expect, test } from "stepwell/test";
import refund from "./refund.ts";

function startLarge(t: Trial) {
  t.mockStep("load charge", { amount: 90_000, email: "ada@example.com" });
  t.mockFetch("POST */refunds", { id: "r1" });
  return t.start(refund, { api: "https://pay.example", chargeId: "c1" });
}

test("a large refund that nobody approves is not paid", async (t) => {
  const run = await startLarge(t);
  expect(await run.result()).toEqual({ refund: null, decision: "expired" });
  expect(t.requests).toEqual([]);
});

test("a message that may have gone out is not sent again", async (t) => {
  t.mockFetch("POST */messages", () => Promise.reject(new Error("connection reset")));
  const run = await startLarge(t);
  await run.approve();
  expect(await run.result()).toEqual({ refund: "r1", notified: "perhaps" });
  expect(t.requests).toHaveLength(2);
});
