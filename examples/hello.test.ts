// Run with `stepwell test`.
import { expect, test } from "stepwell/test";
import hello from "./hello.ts";

test("it greets by name", async (t) => {
  const run = await t.start(hello, { name: "Ada" });
  expect(await run.result()).toEqual({ greeting: "Hello, Ada!" });
});
