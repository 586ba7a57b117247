import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { jsonLine } from "../../../common/log.js";
import { cli, eventually, exported, prepareRun, startCli, startServe } from "../../support/cli.js";
import { gate, listen } from "../../support/engine.js";
import { ADMIN_KEY, admin, post, user } from "../../support/gateway.js";
import { startService } from "../../support/rollouts.js";
import { afterOneCall, nodeAgent, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const SOLVER = ["--agent-command", afterOneCall("touch done")];
const JSON_LOGS = ["--log-format", "json"];

const metricsText = async (url) => (await fetch(`${url}/metrics`, { headers: admin })).text();
const scrape = async (url) =>
  Object.fromEntries([...(await metricsText(url)).matchAll(/^(\w\S*) (\S+)$/gm)].map(([, name, n]) => [name, +n]));

function entriesOf({ stdout, stderr }) {
  expect(stdout).toBe("");
  const entries = stderr
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const [time, level] = [/^\d{4}-.*Z$/, /^(debug|info|warn|error)$/].map((form) => expect.stringMatching(form));
  for (const entry of entries) expect(entry).toMatchObject({ time, level, event: expect.any(String) });
  return entries;
}

describe("metrics", () => {
  test("a service counts what the engine and the trainer saw, and an agent cannot read it", async () => {
    const agent = nodeAgent(`await ask();
      const headers = { authorization: "Bearer ${ADMIN_KEY}" };
      const paths = ["/metrics", "/v1/metrics", "/v1/%2e%2e/%2e%2e/%2e%2e/metrics"];
      const replies = await Promise.all(paths.map((path) => fetch(new URL(base).origin + path, { headers })));
      if (replies.every(({ status }) => status === 404)) fs.writeFileSync("done", "");`);
    const { url, engine, submit, wait, pause, resume } = await startService(["--agent-command", agent], () => "Done.");
    expect((await fetch(`${url}/metrics`)).status).toBe(401);
    const hold = gate();
    engine.script({ status: 400, holdHeaders: hold });
    await submit("g");
    await eventually(() => expect(engine.calls).toHaveLength(1));
    expect(await scrape(url)).toMatchObject({
      rollcage_sessions_live: 1,
      rollcage_sessions_busy: 1,
      'rollcage_stage_occupancy{stage="agent"}': 1,
      'rollcage_groups{state="running"}': 1,
      rollcage_weights_paused: 0,
    });

    hold.open();
    expect((await wait("g")).episodes).toMatchObject([{ reward: 1, attempt: 2 }]);
    await resume(1);
    await pause();
    const metrics = await scrape(url);
    expect(metrics).toMatchObject({
      'rollcage_calls_total{result="stored"}': 1,
      'rollcage_calls_total{result="engine_failed"}': 1,
      'rollcage_call_duration_seconds_count{result="stored"}': 1,
      'rollcage_tokens_total{kind="prompt"}': engine.calls.flatMap(({ prompt }) => prompt).length,
      'rollcage_tokens_total{kind="sampled"}': engine.calls[1].ids.length,
      'rollcage_attempts_total{outcome="engine_failed"}': 1,
      'rollcage_episodes_total{outcome="completed"}': 1,
      'rollcage_stage_duration_seconds_count{stage="agent"}': 2,
      'rollcage_stage_duration_seconds_count{stage="grading"}': 1,
      'rollcage_groups{state="finished"}': 1,
      'rollcage_engine_replicas{state="up"}': 1,
      'rollcage_engine_replicas{state="down"}': 0,
      rollcage_sessions_live: 0,
      rollcage_weights_paused: 1,
      rollcage_weights_resumes_total: 1,
      rollcage_draining: 0,
    });
    expect(metrics['rollcage_episodes_total{outcome="engine_failed"}']).toBeUndefined();
    expect(metrics.process_resident_memory_bytes).toBeGreaterThan(2 ** 24);
  });

  test("a run serves them on a port of their own, with nothing else", async () => {
    const { args, engine } = await prepareRun([task()]);
    const hold = gate();
    engine.script({ text: "Done.", hold });
    const { printed, ended } = startCli([...args, ...SOLVER, "--metrics-port", "0"]);
    await eventually(() => expect(engine.calls).toHaveLength(1));
    const [, url] = printed.stderr.match(/Metrics are at (\S+)\/metrics/);
    expect(await scrape(url)).toMatchObject({
      rollcage_sessions_busy: 1,
      'rollcage_stage_occupancy{stage="agent"}': 1,
    });
    expect([(await fetch(`${url}/metrics`)).status, (await post(`${url}/sessions`, {}, admin)).status]).toEqual([
      401, 404,
    ]);
    hold.open();
    expect((await ended).code).toBe(0);
  });

  test("Prometheus's own linter accepts them", async ({ skip }) => {
    skip(spawnSync("promtool", ["--version"]).status !== 0, "promtool is not on the PATH");
    const { url, submit, wait } = await startService(SOLVER);
    await submit("g");
    await wait("g");
    const input = await metricsText(url);
    expect(input).toContain("rollcage_stage_duration_seconds_bucket");
    execFileSync("promtool", ["check", "metrics"], { input });
  });
});

describe("JSON logs", () => {
  test("a run's calls, alarms and attempts carry their ids, and calls appear only at the level debug", async () => {
    const { args, engine, store } = await prepareRun([task()]);
    engine.script({ status: 400 });
    const entries = entriesOf(await cli([...args, ...SOLVER, ...JSON_LOGS, "--log-level", "debug"]));
    const [{ episode_id, group_id, session_id }] = await exported(store);
    const ids = { episode_id, group_id, task_id: "t" };
    const failed = { ...ids, session_id: entries.find(({ event }) => event === "alarm").session_id };
    expect(failed.session_id).not.toBe(session_id);
    expect(entries.filter((entry) => entry.session_id)).toMatchObject([
      { event: "alarm", level: "warn", ...failed },
      { event: "call", level: "debug", result: "engine_failed", ...failed },
      { event: "attempt", level: "warn", outcome: "engine_failed", reward: null, will_retry: true, ...failed },
      { event: "call", result: "stored", sampled_tokens: engine.calls[1].ids.length, ...ids, session_id },
      { event: "attempt", level: "info", reward: 1, ...ids, session_id },
    ]);
    expect(entries.at(-1)).toMatchObject({ event: "summary", message: expect.stringContaining("1 completed") });

    const recipe = join(scratch({ "r.yaml": "log_format: json\nname: again\n" }), "r.yaml");
    const events = entriesOf(await cli([...args, recipe, ...SOLVER])).map(({ event }) => event);
    expect([events.includes("attempt"), events.includes("call")]).toEqual([true, false]);
  });

  test.each([
    [["--no-such-flag"], "unknown option"],
    [["--engine", "host:8000/v1?key=a-key-in-a-query"], "must be an http"],
    [["--engine", "ftp://host/?key=a-key-in-a-query"], "must be an http"],
  ])("bad usage is JSON too: %j", async (flags, cause) => {
    const ended = await cli(["serve", "--log-format=json", ...flags]);
    expect([ended.code, entriesOf(ended)[0].message]).toEqual([2, expect.stringContaining(cause)]);
    expect(ended.stderr).not.toContain("a-key-in-a-query");
  });

  test("so are what a library prints, Node's warnings and a crash, and the address is shown at any level", async () => {
    const library = `process.on("SIGUSR2", () => {
      console.log("two\\nlines");
      process.emitWarning("careful");
      setImmediate(() => Promise.reject(new Error(process.env.ROLLCAGE_ADMIN_KEY)));
    });`;
    const env = { NODE_OPTIONS: `--require ${join(scratch({ "library.cjs": library }), "library.cjs")}` };
    const { modelFlags } = await prepareRun([]);
    const server = startCli(["serve", "--port", "0", ...modelFlags, ...JSON_LOGS, "--log-level", "warn"], { env });
    await eventually(() => expect(server.printed.stderr).toContain("serving"));
    server.child.kill("SIGUSR2");
    const ended = await server.ended;
    expect(ended.code).toBe(1);
    expect(entriesOf(ended)).toMatchObject([
      { event: "serving", url: expect.stringMatching(/^http:/) },
      { event: "output", message: "two\nlines" },
      { event: "output", message: expect.stringContaining("careful") },
      { event: "crash", level: "error", message: expect.stringContaining("Error: [secret]") },
    ]);
  });

  test("no text can end a line or drive a terminal", () => {
    const message = "a\n\r\u001b[2J\u0085\u009b\u2028";
    const line = jsonLine({ level: "info", event: "note", message });
    expect([/^[ -~]+$/.test(line), JSON.parse(line).message]).toEqual([true, message]);
  });
});

describe("keys", () => {
  /** Passes requests on, but for some it fails and quotes the whole request, as proxies do. */
  async function quotingProxy(target, failing) {
    const seen = [];
    const server = createServer(async (request, response) => {
      const { url, method, headers } = request;
      const body = await buffer(request);
      if (failing.test(url)) {
        seen.push(url);
        return response.writeHead(400).end(`bad request: ${url} ${headers.authorization}`);
      }
      const passed = {
        method,
        headers: { authorization: headers.authorization ?? "" },
        body: body.length ? body : null,
      };
      const reply = await fetch(target + url, passed);
      response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") ?? "" });
      response.end(await reply.text());
    });
    return { url: await listen(server), seen };
  }

  test.each(["text", "json"])("an engine's and a generated one stay out of %s logs", async (format) => {
    const { engine, model, store } = await prepareRun([]);
    const proxy = await quotingProxy(engine.url, /completions/);
    const env = { ROLLCAGE_ENGINE_KEY: "the-engine-key", ROLLCAGE_ADMIN_KEY: "" };
    const flags = ["--model", model, "--store", store, "--engine", `${proxy.url}?key=a-key-in-a-query`];
    const logging = ["--log-format", format, "--log-level", "debug"];
    const { printed } = startCli(["serve", "--port", "0", ...flags, ...logging], { env });
    const [, url] = await eventually(() => printed.stderr.match(/Serving on (http:[\d/.:]+)/) ?? expect.fail());
    const key = readFileSync(join(store, "admin.key"), "utf8").trim();
    const opened = await post(
      `${url}/sessions`,
      { metadata: { task_id: key, key } },
      { authorization: `Bearer ${key}` },
    );
    const { base_url, reward_info_url } = await opened.json();
    await post(`${base_url}/chat/completions`, { messages: [user("hi")] });
    await post(reward_info_url, "not JSON");
    await eventually(() => expect(printed.stderr).toMatch(/bad request.*engine_failed after/s));
    for (const secret of [key, "the-engine-key", "a-key-in-a-query", reward_info_url.split("=")[1]])
      expect(printed.stderr).not.toContain(secret);
  });

  test.each(["text", "json"])("the admin key and a reward's secret stay out of a runner's %s logs", async (format) => {
    const { modelFlags, tasksPath, folder } = await prepareRun([task()]);
    const proxy = await quotingProxy((await startServe(modelFlags)).url, /reward_info/);
    const flags = ["--gateway", proxy.url, "--store", join(folder, "runner"), "--retries", "0", "--log-format", format];
    const { stdout, stderr } = await cli(["run", "--tasks", tasksPath, ...SOLVER, ...flags]);
    expect(stderr).toMatch(/bad request: \S+reward_info\?\[secret\] Bearer \[secret\]/);
    for (const secret of [ADMIN_KEY, proxy.seen[0].split("=")[1]]) expect(stdout + stderr).not.toContain(secret);
  });
});
