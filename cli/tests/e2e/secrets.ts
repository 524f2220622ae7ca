import { workflow } from "stepwell";

export default [
  workflow({ name: "read" }, ({ input, step, secrets }) => step.run("read", async () => (await secrets.get(input)).length)),
  workflow({ name: "outside" }, ({ secrets }) => secrets.get("TOKEN")),
  workflow({ name: "returns" }, async ({ step, secrets }) => {
    const token = await step.run("read", () => secrets.get("TOKEN"));
    await step.sleep("until a replay", "1ms");
    console.log(token);
    throw new Error(token);
  }),

  // Passes the secret to everything that accepts a value, and logs it after it has been replaced.
  workflow({ name: "spreads" }, async ({ step, secrets, run }) => {
    const token = await step.run("read", () => secrets.get("TOKEN"));
    run.upsertMemo({ token });
    run.onQuery("token", () => ({ [token]: token }));
    run.onUpdate("token", (fails) => {
      if (fails) throw new Error(token);
      return token;
    });
    await step.call("child", "repeats", token, { workflowId: `for ${token}` }).catch(() => {});
    const answer = await step.task("work", { queue: "q", input: token });
    await step.approval(`check ${token}`, { message: token, data: { token } });
    console.log("later", token);
    return { token, isReal: token.startsWith("Planted") && answer === token };
  }),
  workflow({ name: "repeats", triggers: [{ webhook: { wait: "30s" } }] }, ({ input }) => {
    console.log("given", input);
    throw new Error(input);
  }),

  // Puts the secret everywhere that is masked, and across each point at which a text is truncated.
  workflow({ name: "careless" }, async ({ input, step, secrets }) => {
    let token = "";
    const use = async () => {
      token = await secrets.get("TOKEN");
      console.log("plain", token);
      console.log({ nested: [token] }, JSON.stringify({ token }), new URLSearchParams({ token }).toString());
      for (const user of ["a", "ab", "abc"]) console.log(`Basic ${btoa(`${user}:${token}`)}`);
      console.log("x".repeat(8192 - 20) + token);
      console.log(token.repeat(1000));
      await fetch(`${input}/use?token=${encodeURIComponent(token)}`, { headers: { authorization: token } });
      await fetch(`${input}/${token}?token=${token}`);
      await fetch(`${input}/long?${"x".repeat(2048 - 26 - input.length)}${token}`);
      throw Object.assign(new Error("x".repeat(1024 - 20) + token), { token, status: 401 });
    };
    const error = await step.run("use", use, { retries: 0 }).catch((error) => error);
    console.log("caught", error.token, error.status);
    throw new Error(token.repeat(1000));
  }),
];
