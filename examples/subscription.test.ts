import { expect, test } from "stepwell/test";
import subscription from "./subscription.ts";

const ada = { api: "https://billing.example", customer: "ada", seats: 2 };

test("new seats are billed after 30 days", async (t) => {
  t.mockFetch("POST https://billing.example/*", { id: "made" });
  const run = await t.start(subscription, ada);
  await run.update("seats", 5);

  await t.skip("29d");
  expect(t.requests).toHaveLength(1);
  await t.skip("1d");
  expect(JSON.parse(t.requests[1].body!)).toEqual({ customer: "ada", seats: 5, number: 2 });

  await run.signal("cancel");
  expect(await run.result()).toEqual({ invoices: 2 });
});

test("it goes on for years", async (t) => {
  t.mockStep("invoice", { id: "made" });
  const run = await t.start(subscription, ada);
  await t.skip("900d");
  expect(await run.query("status")).toEqual({ seats: 2, invoices: 31 });
});
