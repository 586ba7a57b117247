// Set-ups in which the agent needs tools, and the model's calls cannot be read.
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { allChecks } from "../../../src/app/checks/model.js";
import { plainContext } from "../../../src/app/context.js";
import { samplingOf } from "../../../src/app/scheduler.js";
import { buildServer } from "../../../src/app/server.js";
import { check } from "../../../src/commands/check.js";
import { readEpisodes, run } from "../../../src/index.js";
import { COMMANDS } from "../../../src/settings/commands.js";
import { resolveConfig } from "../../../src/settings/resolve.js";
import { cli, prepareRun } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { ADMIN_KEY, startTestGateway, TOOLS } from "../../support/gateway.js";
import { onLog } from "../../support/log.js";
import { TEMPLATE_WITHOUT_TOOLS } from "../../support/model.js";
import { refusal, rolloutClient } from "../../support/rollouts.js";
import { never, nodeAgent, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { startServer } from "../../support/servers.js";

const CHAT_ONLY = { template: TEMPLATE_WITHOUT_TOOLS };
const UNREAD = { template: `{{ tools | tojson }}${TEMPLATE_WITHOUT_TOOLS}` };
const OFFER = `await call([{ role: "user", content: "Act." }], { tools: ${JSON.stringify(TOOLS)} });`;
const FENCED = (prompt) => (prompt.includes("made it") ? "Done." : "```bash\ntouch done; echo made' 'it\n```");

async function setUp(model, policy = () => "Hi.", tasks = [task()]) {
  onLog(() => undefined);
  vi.stubEnv("ROLLCAGE_ADMIN_KEY", ADMIN_KEY);
  vi.stubEnv("ROLLCAGE_CACHE", scratch());
  onTestFinished(() => void vi.unstubAllEnvs());
  const prepared = await prepareRun(tasks, policy, model);
  const { engine, store, tasksPath } = prepared;
  return { ...prepared, options: { model: prepared.model, engine: engine.url, store, tasks: tasksPath } };
}

async function inContext(settings, options, work) {
  const context = plainContext();
  onTestFinished(() => context.cleanup.close());
  return work(await resolveConfig(settings, undefined, options), context);
}

async function checked(model, options) {
  const { model: folder } = await setUp(model);
  const { url } = await startServer("vllm", { policy: () => "hello, good people" });
  const all = { model: folder, engine: url, store: scratch(), ...options };
  return inContext(COMMANDS.check, all, (config, context) => check(config, context, () => undefined));
}

const failures = ({ findings }) => findings.filter(({ level }) => level === "failed").map(({ text }) => text);
const rewards = ({ episodes }) => episodes.map(({ reward }) => reward);
const nativePreset = () => join(scratch({ "p.yaml": "extends: codex\ninstall: {npm: []}" }), "p.yaml");

test.each([
  ["a preset with a template that shows no tools", CHAT_ONLY, true, /only through tool calls.*--chat-template/],
  ["a preset with calls in no known format", UNREAD, true, /only through tool calls.*no known format.*--family/],
  ["builtin with calls in no known format", UNREAD, false, /it needs tools.*no known format.*--family plain/],
])("%s is refused before anything is sampled", async (_name, model, isPreset, cause) => {
  const { options, engine } = await setUp(model);
  const agent = isPreset ? nativePreset() : "builtin";
  await expect(run({ ...options, agent })).rejects.toThrow(cause);
  expect(engine.calls).toEqual([]);
  expect(failures(await checked(model, { agent }))).toEqual([expect.stringMatching(cause)]);
});

test("with no agent named, check fails calls that cannot be read, and passes a model that has none", async () => {
  expect(failures(await checked(UNREAD))).toEqual([expect.stringContaining("no known format")]);
  expect(failures(await checked(UNREAD, { family: "plain" }))).toEqual([]);
  expect(failures(await checked(CHAT_ONLY))).toEqual([]);
});

test("builtin goes on where it needs no tools, or is told that the model has no calls", async () => {
  const { options } = await setUp(UNREAD, FENCED);
  expect(rewards(await run({ ...options, family: "plain" }))).toEqual([1]);
  expect(rewards(await run({ ...options, tool: "finish" }))).toEqual([0]);
});

test("a gateway elsewhere tells why, though it serves a family that misreads", async () => {
  const { options } = await setUp();
  const gateway = await startTestGateway({ overrides: { family: "glm" } });
  const { tasks, store } = options;
  await expect(run({ tasks, store, gateway: gateway.url })).rejects.toThrow("the family glm cannot read a call");
  expect(await (await gateway.session()).chat([{ role: "user", content: "Hi." }])).toMatchObject({
    content: "unscripted",
  });
});

test.each([
  ["at once", OFFER, 0],
  ["after a call with none", `await ask(); ${OFFER}`, 1],
])("a program that offers tools %s stops the run, with no reward and no retry", async (_name, code, sampled) => {
  const { options, engine, store } = await setUp(CHAT_ONLY);
  const running = run({ ...options, agent_command: nodeAgent(code), n: 20, concurrency: 1, setup_concurrency: 1 });
  await expect(running).rejects.toThrow(/offers the model tools.*--chat-template.*--allow-unread-tools/);
  expect(engine.calls).toHaveLength(sampled);
  const stored = [];
  for await (const { reward } of readEpisodes({ store })) stored.push(reward);
  expect(stored.filter((reward) => reward !== null)).toEqual([]);
});

test("a program that the policy starts cannot void its episode by offering tools, but fails a trial", async () => {
  const command = `${nodeAgent("await ask();")}\n${nodeAgent(OFFER).replace(/^const input.*\n.*/m, "const base = process.env.OPENAI_BASE_URL;")}`;
  const { options, engine } = await setUp(CHAT_ONLY);
  expect(rewards(await run({ ...options, agent_command: command }))).toEqual([0]);
  expect(engine.calls).toHaveLength(2);
  expect((await checked(CHAT_ONLY, { agent_command: command })).trial.misfit).toMatch("offers the model tools");
});

test("an agent that reads calls from the text itself can be let through", async () => {
  const { options } = await setUp(UNREAD);
  const agent_command = `${nodeAgent(OFFER)}\ntouch done`;
  expect(rewards(await run({ ...options, agent_command, allow_unread_tools: true }))).toEqual([1]);
});

test("check exits with 1 when the model writes calls in another form than its family's", async () => {
  const { model } = await setUp();
  const { url } = await startServer("vllm", { policy: replies('[{"name": "bash", "arguments": {"command": "ls"}}]') });
  expect(
    await cli(["check", "--agent", "builtin", "--model", model, "--engine", url, "--store", scratch()]),
  ).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/Tool calls +failed: the model wrote what looks like a tool call/),
  });
});

test("serve refuses a task that needs tools, and all work once its agent has offered some", async () => {
  const serve = async (more) => {
    const { tasks: _none, ...options } = (await setUp(UNREAD)).options;
    const start = (config, context) => buildServer(config, context, expect.fail);
    return rolloutClient((await inContext(COMMANDS.serve, { ...options, port: 0, ...more }, start)).url);
  };
  const builtin = await serve({ agent: "builtin" });
  expect(await refusal(builtin.send("", { id: "g", task: task() }))).toMatch(/^400 .*task: it needs tools/);

  const own = await serve({ agent_command: nodeAgent(OFFER) });
  await own.submit("g", { task_id: null, task: task(), n: 3 });
  const refused = { reward: null, advantage: null, detail: expect.stringContaining("offers the model tools") };
  expect((await own.wait("g")).episodes).toMatchObject([refused, refused, refused]);
  expect(await refusal(own.send("", { id: "h", task: task() }))).toMatch(/^400 .*offers the model tools/);
});

test.each([
  ["ok", { tool_calls: [{ id: "1", function: { name: "read_gauge", arguments: "{}" } }] }],
  ["warning", { content: '<tool_call>{"name": "read_gauge", "arguments": {}}</tool_call>' }],
  ["warning", null],
  ["note", { content: "I would rather not." }],
])("a hosted API is asked for a call: %s for %j", async (level, delta) => {
  const api = createServer(async (request, response) => {
    const { tools } = await json(request);
    if (tools && !delta) return response.writeHead(400).end("tools are not supported");
    response.end(
      `data: ${JSON.stringify({ choices: [{ delta: tools ? delta : { content: "Yes." } }] })}\n\ndata: [DONE]\n\n`,
    );
  });
  const config = await resolveConfig(COMMANDS.check, undefined, {
    engine_kind: "openai",
    engine: await listen(api),
    model: "big",
  });
  expect(await allChecks(config, samplingOf(config), never)).toContainEqual(
    expect.objectContaining({ check: "Tool calls", level }),
  );
});
