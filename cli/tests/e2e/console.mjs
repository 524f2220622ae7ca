// Browser tests of the console, which console.rs runs. Each page that they reach is also checked by axe.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { argv, env } from "node:process";
import axe from "axe-core";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: env.CHROMIUM, args: ["--disable-quic"] });
const page = await browser.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().includes(env.STEPWELL_URL) || faults.push(request.url()));

async function api(path, body) {
  const headers = { authorization: `Bearer ${env.STEPWELL_API_KEY}` };
  const request = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const answer = await fetch(`${env.STEPWELL_URL}/v1/${path}`, request);
  assert(answer.ok, await answer.clone().text());
  return answer.json();
}

const evaluate = (input, more) => api("workflows/evaluate/runs", { input, ...more });
const open = (path) => page.goto(`${env.STEPWELL_URL}/console/${path}`);
const dialog = page.getByRole("dialog");
const press = (name, within = page) => within.getByRole("button", { name, exact: true }).first().click();
const sees = (text, within = page) => within.getByText(text).filter({ visible: true }).first().waitFor();
const hasStatus = (status) => sees(status, page.locator(".heading"));
const tab = (name) => page.getByRole("tab", { name }).click();

async function confirm(name) {
  await press(name, dialog);
  await dialog.waitFor({ state: "detached" });
}

async function section(name) {
  await page.getByRole("link", { name, exact: true }).click();
  await page.getByRole("heading", { name, level: 1 }).waitFor();
}

async function isAccessible() {
  await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate("axe.run()");
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(
      serious.map(({ id, nodes }) => [page.url(), id, nodes[0].html, nodes[0].failureSummary]),
      [],
    );
  }
}

async function runs() {
  await sees("No runs yet");
  await section("Workflows");
  await isAccessible();
  await press("Run now", page.getByRole("row", { name: "evaluate" }));
  await dialog.getByLabel("Input").fill("{");
  await press("Start", dialog);
  await sees("This is not JSON", dialog);
  await isAccessible();
  const source = `await step.run("charge", ({ attempt }) => { if (attempt < 2) throw new Error("busy"); }, { backoff: 1 });
                  return step.waitForSignal("go")`;
  await dialog.getByLabel("Input").fill(JSON.stringify(source));
  await confirm("Start");
  await sees("go waits for a signal");
  await press("Signal");
  await dialog.getByLabel("Body").fill('"the answer"');
  await confirm("Send");
  await hasStatus("Completed");
  await sees('"the answer"', page.getByRole("tabpanel"));
  await page.locator(".split").focus();
  await sees("Start-up");
  await page.getByRole("button", { name: "charge" }).click();
  await sees("busy");
  await isAccessible();
  await press("Reset from here");
  await confirm("Start the new run");
  await sees("Reset from");

  const held = await evaluate("return (await step.approval('a', { message: 'Pay Ada?' })).comment");
  await section("Approvals");
  await sees("Pay Ada?");
  await isAccessible();
  await press("Approve");
  await dialog.getByLabel("Comment").fill("fine");
  await confirm("Approve");
  assert.equal((await api(`runs/${held.id}?wait=30s`)).output, "fine");

  await section("Runs");
  const rows = page.locator("tbody tr");
  const before = await rows.count();
  const nap = await evaluate("await step.sleep('nap', '1h')", { workflowId: "nap" });
  await sees("Show 1 new run");
  assert.equal(await rows.count(), before);
  await isAccessible();
  await press("Show 1 new run");
  await page.getByRole("link", { name: "evaluate nap" }).click();
  await sees("nap sleeps until");
  await press("Cancel");
  await confirm("Cancel the run");
  await hasStatus("Cancelled");
  assert.equal((await api(`runs/${nap.id}`)).status, "cancelled");

  await api("deployments", { files: { "one.flow.yaml": "concurrency: 1\nsteps: [waitForSignal: go]" } });
  for (let count = 0; count < 4; count++) await api("workflows/one/runs", {});
  await section("Runs");
  await page.getByLabel(/^Workflow(?! id)/).selectOption("one");
  await page.getByRole("link", { name: "Queued 3" }).click();
  await page.reload();
  await sees("Number 3 in line: one allows 1 at once");
  assert.equal(await rows.count(), 3);
  await press("Act on all that match…");
  await dialog.getByLabel("Action").selectOption("terminate");
  await sees("This affects 3 runs. It ends at once", dialog);
  await confirm("Start the batch");
  await sees("Completed");
  await isAccessible();
  assert.equal((await api("run-counts?status=terminated")).cancelled.count, 3);

  await section("Overview");
  await sees("Busy slots");
  await isAccessible();
  await open("runs/none");
  await sees("there is no run");
}

async function effects() {
  const source = `return step.run("pay", async () => {
    if (!(await fetch("${env.LEDGER}/pay?do=504", { method: "POST" })).ok) throw new Error("it failed");
  })`;
  await evaluate("return 1");
  const { id } = await evaluate(source);
  await api(`runs/${id}?wait=30s`);
  await section("Runs");
  await page.getByLabel("Unknown effects").check();
  await page.getByRole("link", { name: "Failed 1" }).waitFor();
  await page.locator("tbody tr").nth(1).waitFor({ state: "detached" });
  await page.locator("tbody tr").getByRole("link").first().click();
  await sees(`POST ${env.LEDGER}/pay`, page.getByRole("table"));
  await isAccessible();

  await press("Re-run");
  await press("Start the new run", dialog);
  await sees("has an unknown effect", dialog);
  await page.keyboard.press("Escape");
  await press("It has taken effect");
  await dialog.getByLabel("The step's output").fill('"paid"');
  await confirm("Start the new run");
  await hasStatus("Completed");
  await sees('"paid"', page.getByRole("tabpanel"));
  await open(`runs/${id}`);
  await sees("Reset as");
}

async function flows() {
  const text = (word) =>
    `triggers: [event: greet, every: 1d]\nsteps:\n  - { id: word, set: ${word} }\noutput: \${{ steps.word }}\n`;
  await api("deployments", { files: { "greet.flow.yaml": text("old") } });
  const production = async () => (await api("workflows/greet/runs?wait=30s", {})).output;
  await open("workflows/greet");
  const [editor, trial] = [page.getByLabel("The flow’s text"), page.locator(".trial")];
  await sees("old", page.locator(".graph"));
  await editor.fill(text("new").replace("set", "sett"));
  await press("Save draft");
  await sees(/Line 3: .*`set`/);
  await isAccessible();

  await editor.fill(text("new"));
  await press("Test");
  await confirm("Start");
  await sees('"new"', trial);
  await sees("new", page.locator(".graph"));
  assert.equal(await production(), "old");

  await press("Pin");
  await dialog.getByLabel("Output").fill('"pinned"');
  await confirm("Pin");
  await press("Pause");
  await hasStatus("Paused");
  await press("Listen");
  await sees("Listening", trial);
  await api("events/greet", {});
  await sees('"pinned"', trial);
  await isAccessible();
  await press("Resume");

  await press("Publish");
  await confirm("Publish");
  assert.equal(await production(), "new");
  await press("Roll back to this");
  await confirm("Roll back to this");
  assert.equal(await production(), "old");
}

async function values() {
  const markup = "<img src=x onerror=alert(1)>";
  const source = `const text = ${JSON.stringify(markup)};
    await step.run(text, () => { console.log(text); return text; });
    await step.approval(text, { message: text, data: text });
    throw new Error(text)`;
  const hostile = await evaluate(source, { workflowId: markup, memo: { [markup]: markup } });
  for (const path of ["approvals", "runs", `runs/${hostile.id}`]) {
    await open(path);
    await sees(markup);
    assert.equal(await page.locator("main img").count(), 0);
  }
  await press("Reject");
  await confirm("Reject");
  await hasStatus("Failed");
  for (const name of ["Output", "Payload", "Logs", "Memo", "History"]) {
    await tab(name);
    await sees(markup, page.getByRole("tabpanel", { name }));
    assert.equal(await page.locator("main img").count(), 0);
  }
  await isAccessible();

  await api("deployments", { files: { "same.flow.yaml": "steps: [set: 1]\noutput: ${{ input }}" } });
  await open("workflows/same");
  await press("Run now");
  await dialog.getByLabel("Input").fill('{"id": 9007199254740993}');
  await confirm("Start");
  await sees("9007199254740993", page.getByRole("tabpanel"));

  await open(`runs/${(await evaluate("return 'x'.repeat(16_000_000)")).id}`);
  await sees("The first 20,000 of 16,000,002 characters");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  assert.equal(JSON.parse(await readFile(await download.path(), "utf8")).length, 16_000_000);

  await page.setViewportSize({ width: 380, height: 700 });
  for (const path of ["runs", `runs/${hostile.id}`, "workflows/same", "overview"]) {
    await open(path);
    await page.getByRole("heading", { level: 1 }).waitFor();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 380, path);
  }
}

async function access() {
  await section("Secrets");
  await press("New secret");
  await dialog.getByLabel("Name").fill("TOKEN");
  await dialog.getByLabel("Value").fill("hidden value");
  await confirm("Save");
  await sees("TOKEN");
  await isAccessible();
  await section("Dead letters");
  await isAccessible();
  await section("Organizations");
  await press("Change");
  await dialog.getByLabel("Runs at once").fill("7");
  await confirm("Save");
  assert.equal((await api("orgs/default")).concurrency, 7);
  await isAccessible();
  await section("Keys");
  await press("New key");
  await dialog.getByLabel("Owner").fill("ada");
  await press("Create", dialog);
  const key = await page.locator(".secret").textContent();
  await page.keyboard.press("Escape");
  await sees("ada");
  await isAccessible();

  await press("Sign out");
  await page.getByLabel("API key").fill("guess");
  await page.keyboard.press("Enter");
  await sees("the API key is not valid");
  await isAccessible();
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
  await sees("this needs a key with the role admin");
  await section("Workflows");
  assert.equal(await page.locator("main button, a[href$=secrets]").count(), 0);
}

try {
  await page.goto(env.LINK);
  await sees("Sign out");
  assert(!page.url().includes("ticket"));
  await { runs, effects, flows, values, access }[argv[2]]();
  assert.deepEqual(faults, []);
  console.log("passed");
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
