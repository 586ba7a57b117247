import { realpathSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { AgentClock } from "../../../runner/attempt/clock.js";
import { gradeTask } from "../../../runner/graders/index.js";
import { MAX_CALLS, MAX_RESULT_BYTES, ToolCalls } from "../../../runner/tools/tool-calls.js";
import { episodeTools } from "../../../runner/tools/toolbox.js";
import { findPython, runPython } from "../../../sidecar/builtin/programs.js";
import { INTERPRETERS } from "../../external/agents/support.js";
import { gate } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { bash, TEMPLATE_WITHOUT_TOOLS, textOf, toolCall } from "../../support/model.js";
import { gradedBy, never, nodeAgent, playOne, replies, task } from "../../support/runner.js";

const parameters = { type: "object", properties: { key: { type: "string" } }, required: ["key"] };
const tool = (name, call = async (args) => `${name} got ${JSON.stringify(args)}`) => ({
  name,
  description: `The ${name} tool.`,
  parameters,
  call,
});
const resultsIn = ({ calls }) =>
  [...textOf(calls.at(-1).prompt).matchAll(/<result>(.*?)<\/result>/gs)].map(([, text]) => text);
const freeClock = { pause: () => () => undefined };

test.each([
  [null, undefined, [], ["bash", "editor", "finish"], ["a", "b"]],
  [null, ["python", "b"], ["g"], ["python"], ["b", "g"]],
  [["finish", "a", "a"], ["python"], [], ["finish"], ["a"]],
  [[], undefined, ["g"], [], ["g"]],
  [null, undefined, ["finish", "a"], ["bash", "editor"], ["b", "finish", "a"]],
])("a task's %j, a run's %j and a grader's %j offer %j and %j", (named, offered, brought, sandbox, host) => {
  const toolbox = { host: [tool("a"), tool("b")], offered };
  const tools = episodeTools(
    named,
    toolbox,
    brought.map((name) => tool(name)),
  );
  expect([tools.sandbox, tools.host.map(({ name }) => name)]).toEqual([sandbox, host]);
});

test("the built-in agent gets the task's system prompt and tools, and no others", async () => {
  const policy = replies(
    [toolCall("look", { key: "é" }), toolCall("hidden", {}), bash("ls"), toolCall("python", { code: "6 * 7" })].join(
      "\n",
    ),
    toolCall("finish", { answer: "42" }),
  );
  const gateway = await startTestGateway({ policy });
  const result = await playOne(task({ system: "Be brief.", tools: ["python", "look", "finish"] }), {
    gateway,
    toolbox: { host: [tool("look"), tool("hidden")] },
  });
  expect(result).toMatchObject({ outcome: "completed", agentResult: { submission: "42" } });
  expect(result.session.trajectories).toHaveLength(1);
  expect(textOf(gateway.calls[0].prompt)).toContain("Be brief.");
  expect(textOf(gateway.calls[0].prompt)).not.toMatch(/Linux|hidden|editor/);
  expect(resultsIn(gateway)).toEqual([
    'look got {"key":"é"}',
    "Error: there is no tool hidden; use python, finish or look",
    "Error: there is no tool bash; use python, finish or look",
    "42\n[exit status 0]",
  ]);
});

test("a model whose template has no tools calls them with fenced blocks", async () => {
  const script = ["```py\nprint(6 * 7)\n```", "```look\nbare text\n```", '```look\n{"key": "k", "n": 1}\n```'];
  const policy = () => script.shift() ?? "```bash\ntouch done\n```";
  const gateway = await startTestGateway({ policy, model: { template: TEMPLATE_WITHOUT_TOOLS } });
  const result = await playOne(task({ system: "Be brief.", tools: ["python", "look"] }), {
    gateway,
    toolbox: { host: [tool("look")] },
  });
  expect(result).toMatchObject({ outcome: "completed", reward: 0, session: { trajectories: [{ num_turns: 4 }] } });
  expect(textOf(gateway.calls[3].prompt)).toMatch(
    /Be brief\..*The look tool.*Output:\n42\n.*got {"key":"bare text"}.*got {"key":"k","n":1}/s,
  );
});

test("a tool that fails gives no reward, stops the agent, and tells it nothing", async () => {
  const broken = tool("look", () => Promise.reject(new Error("the index is gone")));
  const result = await playOne(task(), {
    policy: () => toolCall("look", { key: "k" }),
    toolbox: { host: [broken] },
    max_turns: 1000,
  });
  expect(result).toMatchObject({
    outcome: "tool_failed",
    reward: null,
    detail: "the tool look failed: the index is gone",
  });
  expect(result.calls.main).toBeLessThan(3);
  expect(result.logs.agent).not.toContain("index");
});

test("bad requests are answered, and a call that the agent leaves behind is dropped before grading", async () => {
  const [started, seen] = [gate(), []];
  const hang = tool("hang", (_, signal) => {
    seen.push(signal);
    started.open();
    return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  });
  const command = nodeAgent(`
    const post = async (body) => {
      const response = await fetch(input.mcp_url, { method: "POST", body });
      return [response.status, (await response.json()).error?.code];
    };
    const use = (name, args) => post('{"id": 1, "method": "tools/call", "params": {"name": "' + name + '", "arguments": ' + args + "}}");
    const answers = [await post("{"), await use("hidden", "{}"), await use("hang", "[]"),
      await use("hang", '{"a":'.repeat(9999) + "1" + "}".repeat(9999)), await use("hang", '{"a": "' + "x".repeat(300000) + '"}')];
    use("hang", "{}"), use("hang", "{}");
    await ask();
    console.log(JSON.stringify({ answers, task: input.task, announced: process.env.ROLLCAGE_MCP_URL === input.mcp_url }));
    process.exit(0);`);
  const result = await playOne(task({ system: "Be brief.", tools: ["hang"] }), {
    command,
    policy: () => started.then(() => "Hi."),
    toolbox: { host: [hang, tool("hidden")] },
    grader: (job) => (seen[0].aborted ? gradeTask(job) : expect.fail("the call is still running")),
  });
  expect([result.outcome, result.reward, seen.length]).toEqual(["completed", 0, 1]);
  expect(result.agentResult).toEqual({
    answers: [
      [400, -32600],
      [200, -32602],
      [200, -32602],
      [400, -32600],
      [413, -32600],
    ],
    task: "Be brief.\n\nMake the file done.",
    announced: true,
  });
});

test("the official MCP client lists and calls this episode's tools, from inside the sandbox", async () => {
  const sdk = "/opt/node_modules/@modelcontextprotocol/sdk/dist/esm/client";
  const command = nodeAgent(`
    const { Client } = await import("${sdk}/index.js");
    const { StreamableHTTPClientTransport } = await import("${sdk}/streamableHttp.js");
    const client = new Client({ name: "test", version: "1" });
    const errors = [];
    client.onerror = (error) => errors.push(String(error));
    await client.connect(new StreamableHTTPClientTransport(new URL(process.env.ROLLCAGE_MCP_URL)));
    await client.ping();
    const { tools } = await client.listTools();
    const { content } = await client.callTool({ name: "look", arguments: { key: "é" } });
    const hidden = await client.callTool({ name: "hidden" }).catch(({ code }) => code);
    await ask();
    console.log(JSON.stringify({ tools, content, hidden, errors }));`);
  const result = await playOne(task({ tools: ["look"] }), {
    command,
    toolbox: { host: [tool("look"), tool("hidden")] },
    sandbox: { mounts: [{ source: realpathSync("node_modules"), target: "/opt/node_modules" }] },
  });
  expect(result.agentResult, result.logs.agent).toEqual({
    tools: [{ name: "look", description: "The look tool.", inputSchema: parameters }],
    content: [{ type: "text", text: 'look got {"key":"é"}' }],
    hidden: -32602,
    errors: [],
  });
});

test("waiting for a tool is not charged to the agent, for ten minutes in all", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const clock = new AgentClock(5000, 0);
  const slow = tool("slow", () => new Promise((resolve) => setTimeout(resolve, 400_000, "ok")));
  const calls = new ToolCalls([slow], clock);
  for (const _ of [1, 2]) void calls.call(slow, {}, never);
  await vi.advanceTimersByTimeAsync(604_000);
  expect(clock.expired.aborted).toBe(false);
  await vi.advanceTimersByTimeAsync(2000);
  expect(clock.expired.aborted).toBe(true);
});

test("a flood runs one call at a time up to a limit, and a huge result is cut", async () => {
  let [running, most, ran] = [0, 0, 0];
  const counted = tool("count", async () => {
    most = Math.max(most, ++running);
    await Promise.resolve();
    running--;
    return ran++ ? "ok" : "x".repeat(MAX_RESULT_BYTES + 5);
  });
  const calls = new ToolCalls([counted], freeClock);
  const results = await Promise.all(Array.from({ length: MAX_CALLS + 5 }, () => calls.call(counted, {}, never)));
  expect([most, ran, calls.fault]).toEqual([1, MAX_CALLS, undefined]);
  expect(results[0].slice(MAX_RESULT_BYTES - 1)).toBe("x\n[5 more bytes were cut]");
  expect(results.at(-1)).toMatch(/^Error: .*at most 1000 calls/);
});

test("activate prepares the agent's shell and cannot eat the prompt, and its failure is the set-up's", async () => {
  const policy = replies(bash('echo "$MARK" > done'));
  const activate = "cat; export MARK='it is on' # comment";
  expect(await playOne(task({ activate, ...gradedBy("grep -x 'it is on' done") }), { policy })).toMatchObject({
    reward: 1,
  });
  expect(await playOne(task({ activate: ". /no/such/env" }), { policy })).toMatchObject({
    outcome: "setup_failed",
    detail: expect.stringContaining("activate exited with 1"),
  });
});

test("a sandbox with no Python fails its set-up", async () => {
  const sandbox = { privatePaths: INTERPRETERS };
  expect(await playOne(task({ tools: ["python"] }), { sandbox })).toMatchObject({
    outcome: "setup_failed",
    reward: null,
    detail: expect.stringContaining("needs Python 3"),
  });
});

test.each([
  ["x = 'é'\nprint(x)\nx * 2", /^é\n'éé'\n\[exit status 0\]$/],
  ["def f(): return n\nn = 3\nprint(f(), __name__)", /^3 __main__\n\[exit status 0\]$/],
  ["print(1)\n1 / 0", /^1\nTraceback.*:\n {2}File "<code>", line 2.*ZeroDivisionError.*\[exit status 1\]$/s],
  ["23 × 17", /^ {2}File "<code>", line 1.*SyntaxError/s],
  ["input()", /EOFError/],
  ["", /^\[exit status 0\]$/],
])("the python tool runs %j", async (code, result) => expect(await runPython(findPython(), code, 60)).toMatch(result));
