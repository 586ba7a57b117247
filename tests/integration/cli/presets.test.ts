import { existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { bundledPresets, loadPreset } from "../../../runner/agents/load-preset.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { CONTEXT } from "../../support/engine.js";
import { bash, textOf } from "../../support/model.js";
import { startRegistry } from "../../support/registry.js";
import { replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

/** Sends a title call, two turns, and the first turn again with its history edited. */
const AGENT = `import { readFileSync, writeFileSync } from "node:fs";
const { url, window } = JSON.parse(readFileSync(process.env.HOME + "/.mine/config.json"));
const ask = async (messages, headers) => {
  const body = JSON.stringify({ messages, max_tokens: 99, service_tier: "auto" });
  return (await (await fetch(url + "/v1/messages?beta=true", { method: "POST", headers, body })).json()).content;
};
const first = { role: "user", content: readFileSync(0, "utf8") + " " + window + " " + process.env.STYLE };
await ask([{ role: "user", content: "Title?" }], { "x-purpose": "title" });
const reply = { role: "assistant", content: await ask([first]) };
await ask([first, reply, { role: "user", content: "It is 10:00." }]);
await ask([first, reply, { role: "user", content: "It is 10:01." }]);
writeFileSync("done", "");
writeFileSync("/var/mine/state", "");`;

const PRESET = `version: 1.10
install:
  source: true
  script: echo $ROLLCAGE_AGENT_VERSION > version
writable: /var/mine
env:
  STYLE: 007
files:
  ~/.mine/config.json: '{"url": "\${ROLLCAGE_URL}", "window": \${ROLLCAGE_CONTEXT_LENGTH}}'
command: test "$(cat \${ROLLCAGE_AGENT}/version)" = 1.10 && node \${ROLLCAGE_AGENT}/source/main.mjs
call_rules:
  - { label: auxiliary, headers: { x-purpose: title }, has_tools: false }
`;

async function ownAgent() {
  const run = await prepareRun([task({ prompt: "$(é) 'x'" })], () => "Hi.");
  const folder = scratch({ "mine.yaml": PRESET, "src/main.mjs": AGENT, "src/.env": "KEY=1" });
  const flags = ["--agent", join(folder, "mine.yaml"), "--agent-source", join(folder, "src")];
  return { ...run, folder, flags, options: { env: { ROLLCAGE_CACHE: scratch() } } };
}

test("a user's own preset is built once, runs, and starts a new run when its source changes", async () => {
  const { args, flags, options, engine, store, folder } = await ownAgent();
  const first = await cli([...args, ...flags], options);
  expect([first.code, first.stderr]).toEqual([0, expect.stringContaining("Building mine")]);
  expect(textOf(engine.calls[1].prompt)).toContain(`$(é) 'x' ${CONTEXT} 007`);
  expect(await exported(store)).toMatchObject([
    { outcome: "completed", reward: 1, excluded: [{ reason: "auxiliary" }] },
  ]);
  expect((await cli(["audit", "--store", store])).code).toBe(0);

  const built = await cli(["sidecar", "build", ...flags.slice(1)], options);
  expect([built.stderr, readdirSync(join(built.stdout.trim(), "source"))]).toEqual(["", ["main.mjs"]]);
  expect((await cli([...args, ...flags], options)).stderr).toContain("Resuming");
  writeFileSync(join(folder, "src/main.mjs"), `${AGENT}\n`);
  expect((await cli([...args, ...flags], options)).stderr).not.toContain("Resuming");
});

test("an edit of the source installs no package again, and a script changes no other build's", async () => {
  const registry = await startRegistry({ helper: "// helper\n" });
  const preset =
    "command: x\ninstall:\n  source: true\n  npm: helper\n  script: cat source/a >> node_modules/helper/index.js";
  const folder = scratch({ "mine.yaml": preset, "real/a": "" });
  symlinkSync("real", join(folder, "src"));
  const options = { cwd: folder, env: { ...registry.env, ROLLCAGE_CACHE: scratch() } };
  const buildWith = async (text) => {
    writeFileSync(join(folder, "src/a"), text);
    const { code, stdout, stderr } = await cli(["sidecar", "build", "mine.yaml", "--agent-source", "src"], options);
    expect(code, stderr).toBe(0);
    return {
      helper: join(stdout.trim(), "node_modules/helper/index.js"),
      isAsked: registry.asked.splice(0).length > 0,
    };
  };
  const builds = [await buildWith("one"), await buildWith("two")];
  expect(builds.map(({ helper, isAsked }) => [readFileSync(helper, "utf8"), isAsked])).toEqual([
    ["// helper\none", true],
    ["// helper\ntwo", false],
  ]);
});

test("a preset's mcp text runs only with host tools, and its agent must list them before it calls the model", async () => {
  const { args, flags, options, store, folder } = await ownAgent();
  const withMcp = (text) => writeFileSync(join(folder, "mine.yaml"), `${PRESET}mcp: ${JSON.stringify(text)}`);
  const run = (...more) => cli([...args, ...flags, "--retries", "0", ...more], options);
  await run();
  withMcp("exit 9");
  expect((await run("-n", "2")).stderr).toContain("Resuming");
  withMcp(`node -e 'fetch(process.argv[1], { method: "POST", body: process.argv[2] })' \${ROLLCAGE_MCP_URL} \\
    '{"id": 1, "method": "tools/list"}'`);
  await run("--fetch-allow", "a.test");
  withMcp("true");
  expect((await run("--fetch-allow", "a.test")).stderr).toContain("before it listed the host tools");
  expect((await exported(store)).map(({ outcome }) => outcome).filter((each) => each !== "completed")).toEqual([
    "tool_failed",
  ]);
});

test("check reports calls, chains, ignored fields and first differences, and stores nothing", async () => {
  const { modelFlags, tasksPath, flags, options, store } = await ownAgent();
  const { code, stdout, stderr } = await cli(["check", "--tasks", tasksPath, ...modelFlags, ...flags], options);
  expect(code, stderr).toBe(0);
  expect(
    stdout
      .slice(stdout.indexOf("Agent "))
      .split("\n")
      .map((line) => line.replace(/ +/g, " ").trim()),
  ).toEqual([
    "Agent mine 1.10",
    "Outcome completed, reward 1: the grader exited with 0",
    "Calls 3 main, 1 auxiliary",
    "Chains branch: 2 turns, 4 trained tokens",
    "main: 2 turns, 8 trained tokens",
    'history_edited: messages[2] (user): "It is 10:00." became "It is 10:01."',
    "Tokens left out 4 auxiliary",
    "Ignored fields service_tier (4)",
    "Audit passed",
    "",
  ]);
  expect(existsSync(store)).toBe(false);
});

test("check needs no tasks, and fails with the agent's last words when it never calls", async () => {
  const { modelFlags } = await prepareRun([], replies(bash("echo hello > greeting.txt")));
  expect(await cli(["check", ...modelFlags, "--agent", "builtin"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("reward 1"),
  });
  const silent = await cli(["check", ...modelFlags, "--agent-command", "echo no such key >&2"]);
  expect(silent).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/setup_failed.*End of the log +no such key/s),
  });
});

test("a build that fails says why, and leaves nothing", async () => {
  const [folder, cache] = [scratch({ "p.yaml": "command: x\ninstall: {script: 'echo broken >&2; false'}" }), scratch()];
  const { code, stderr } = await cli(["sidecar", "build", join(folder, "p.yaml")], { env: { ROLLCAGE_CACHE: cache } });
  expect([code, stderr, readdirSync(join(cache, "agents"))]).toEqual([
    2,
    expect.stringMatching(/cannot build p: .*\nbroken/s),
    [],
  ]);
});

test("a preset with no package asks for its checkout", async () => {
  expect(await cli(["sidecar", "build", "swe-agent"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--agent-source is needed"),
  });
});

test.each(bundledPresets())("the preset %s is valid, and pins each package", async (name) => {
  const { version, install } = await loadPreset(name);
  const packages = [...install.pip, ...install.npm].map((each) =>
    each.replace(/\$\{ROLLCAGE_AGENT_VERSION\}/, version),
  );
  expect(packages.filter((each) => !/(==|@)\d+\.\d+\.\d+/.test(each))).toEqual([]);
});

const load = (text, more) => loadPreset(join(scratch({ "p.yaml": text, ...more }), "p.yaml"));

test("a preset adds to the one that it extends", async () => {
  const base = await loadPreset("claude-code");
  const mine = await load("\uFEFFextends: claude-code\r\nversion: 9.10\r\nfiles:\r\nenv:\r\n  EXTRA: no\r\n");
  expect(mine).toEqual({ ...base, name: "p", version: "9.10", env: { ...base.env, EXTRA: "no" } });
});

test.each([
  ["version: 1", "command"],
  ["command: x\ncomand: y", "comand"],
  ["command: [", "p.yaml:1"],
  ["- x", "key: value"],
  [`command: echo \${ROLLCAGE_WINDOW}`, "ROLLCAGE_WINDOW is not one of"],
  ["command: x\nfiles: {../x: y}", "inside the home folder"],
  ["command: x\nenv: {A=B: y}", "variable's name"],
  ["command: x\ninstall: {pip: a}", "needs a python"],
  ["command: x\ninstall: {npm: --global}", "must name a package"],
  ["command: x\ncall_rules: [{label: auxiliary}]", "needs a condition"],
  ["command: x\ninstall: {npm: ./pkg}", "is a path"],
  ["command: x\nenv: {PATH: /a:$PATH}", "export it in command"],
  ["extends: p.yaml", "it loops"],
  ["extends: nope", "extends: nope is neither"],
])("the preset %j is refused", async (text, cause) => {
  await expect(load(text)).rejects.toThrow(cause);
});
