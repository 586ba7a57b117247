// The real SDK against a double. With E2B_API_KEY set, the shared suite also runs on the service, in E2B_TEST_TEMPLATE.
import { readFileSync } from "node:fs";
import { Sandbox as E2bSandbox } from "@e2b/code-interpreter";
import { describe, expect, onTestFinished, test } from "vitest";
import { quoted } from "../../../common/escape.js";
import { readAccount } from "../../../runner/sandbox/kinds/e2b/account.js";
import { connectE2b, Pacer } from "../../../runner/sandbox/kinds/e2b/backend.js";
import { OWNER_LABEL } from "../../../runner/sandbox/remote/backend.js";
import { portableSidecar } from "../../../runner/sandbox/remote/runtime.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { IS_ROOT } from "../../support/machine.js";
import { bash, textOf, toolCall } from "../../support/model.js";
import { calculator } from "../../support/recipes.js";
import { afterOneCall, never, playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { MEMORY_MB } from "./blame.js";
import { startE2b } from "./doubles/e2b.js";
import { json } from "./doubles/guest.js";
import { everyCloudSandbox, MAX_PROCESSES, openOn, outOfMemory, providerOn } from "./doubles/scenes.js";
import { afterAKilledRunner, everyRemoteSandbox } from "./suite.js";

const flags = ["--sandbox", "e2b"];
const connect = (env, options) =>
  connectE2b({ account: readAccount(env), creationsPerSecond: 100, maxProcesses: MAX_PROCESSES, ...options });

const RECORD = "printf LANG=C.UTF-8 >/etc/rollcage.env";
const withSidecar = async (more) => ({ boot: RECORD, mounts: { "/rollcage": await portableSidecar() }, ...more });

let current: Promise<unknown> | undefined;
/** One for each test. Its template `base` lacks the sidecar. */
function theDouble(options) {
  if (current) return current;
  current = withSidecar().then((built) => startE2b({ templates: { base: {}, built }, ...options }));
  onTestFinished(async () => {
    await (await current).close();
    current = undefined;
  });
  return current;
}

async function onDouble(serviceOptions, options) {
  const service = await theDouble(serviceOptions);
  const backend = await connect(service.env, options);
  return { service, backend, provider: providerOn(backend) };
}

describe.skipIf(!IS_ROOT)("on the double (it needs root, to have two users)", () => {
  everyRemoteSandbox(async () => ({ ...(await onDouble()), image: "built" }));
  afterAKilledRunner(async () => {
    const { env, living } = await theDouble();
    return { flags, env, image: "built", count: () => living().length };
  });
  everyCloudSandbox(async () => onDouble({ templates: { base: await withSidecar() } }));
  outOfMemory(async () => onDouble({ templates: { base: await withSidecar({ memoryMb: MEMORY_MB }) } }), {
    survives: true,
  });

  test("scripts get the variables that the template's build recorded, and a template without them is refused", async () => {
    const manual = readFileSync("docs/sandboxes/e2b.md", "utf8");
    const step = manual.match(/^RUN (.*environ.*)$/m)[1];
    // As E2B runs a build step.
    const boot = `env -i HOME=/build E2B_TEMPLATE_ID=t PATH=/opt/tool:/usr/bin:/bin ODD='a "b" $c=d' bash -l -c ${quoted(step)}`;
    const { provider, service } = await onDouble({
      templates: { noted: await withSidecar({ boot }), bare: await withSidecar({ boot: ":" }) },
    });
    const { stdout } = await (await openOn(provider, "noted")).sh('echo "$PATH $HOME $ODD $E2B_TEMPLATE_ID."');
    expect(stdout).toBe('/opt/tool:/usr/bin:/bin:/rollcage/bin /home/agent a "b" $c=d .\n');
    await expect(openOn(provider, "bare")).rejects.toThrow("would lack their image's ENV and PATH");
    expect([service.sandboxes.length, service.living().length]).toEqual([2, 1]);
  });

  test.each([
    [{ cpus: 2, memory_mb: 512, disk_mb: 10_240 }, 0, ""],
    [{ cpus: 3 }, null, "resources.cpus: the task needs 3, and the template built has 2"],
    [{ memory_mb: 513 }, null, "resources.memory_mb: the task needs 513, and the template built has 512"],
    [{ disk_mb: 20_000 }, null, "resources.disk_mb: the task needs 20000, and the template built has 10240"],
  ])("the resources %j are held against the template's size", async (resources, reward, cause) => {
    const { provider, service } = await onDouble();
    const result = await playOne(task({ image: "built", resources }), { provider });
    expect([result.reward, result.detail ?? "", service.living()]).toEqual([
      reward,
      expect.stringContaining(cause),
      [],
    ]);
  });

  test("an agent that stalls is stopped and graded before the plan ends its sandbox", async () => {
    const { provider } = await onDouble({ planLifetimeS: 40 });
    const stalled = await playOne(task({ image: "built" }), { provider, command: afterOneCall("sleep 600") });
    expect(stalled).toMatchObject({ outcome: "agent_timeout", reward: 0 });
  });

  test("a run uploads the sidecar to a closed sandbox, gives the supervisor no timeout, and leaves nothing", async () => {
    const { env, sandboxes, living } = await theDouble();
    const { args, store } = await prepareRun([task()], replies(bash("touch done")));
    const { code, stderr } = await cli([...args, ...flags], { env });
    expect(code, stderr).toBe(0);
    expect(stderr).toContain("--memory-mb and --disk-mb have no effect");
    expect(await exported(store)).toMatchObject([{ outcome: "completed", reward: 1 }]);
    const [{ asked, uploads, processes }] = sandboxes;
    expect(asked).toMatchObject({
      templateID: "base",
      timeout: 300,
      allow_internet_access: false,
      network: { allowPublicTraffic: false },
      metadata: { [OWNER_LABEL]: expect.any(String) },
    });
    const supervisor = processes.find(({ config }) => config.args.at(-1).includes("supervise-remote"));
    expect([uploads.length, supervisor.timeoutMs, living()]).toEqual([1, undefined, []]);
    expect(JSON.stringify([asked, processes, stderr])).not.toContain(env.E2B_API_KEY);
  });

  test("the arithmetic recipe takes 23 × 17 − 19 to 372 with Python", async () => {
    const { env } = await theDouble();
    const { modelFlags, store, engine } = await prepareRun([], calculator);
    const more = ["--limit", "1", "-n", "1", "--max-tokens", "500"];
    const { code, stderr } = await cli(["run", "configs/arithmetic.yaml", ...modelFlags, ...flags, ...more], { env });
    expect(code, stderr).toBe(0);
    expect(await exported(store)).toMatchObject([{ outcome: "completed", reward: 1 }]);
    expect(textOf(engine.calls.at(-1).prompt)).toMatch(/23 × 17 − 19.*<result>372\n/s);
  });

  test("with the link cut during each call of a host tool, each runs once and is answered", async () => {
    const { backend } = await onDouble();
    const transports = [];
    async function create(...args) {
      const box = await backend.create(...args);
      const dial = async (signal) => transports[transports.push(await box.dial(signal)) - 1];
      return { dial, destroy: () => box.destroy() };
    }
    let count = 0;
    async function call() {
      transports.at(-1).destroy();
      return `count ${++count}`;
    }
    const counter = { name: "counter", description: "Counts.", parameters: { type: "object" }, call };
    const played = await playOne(task({ image: "built" }), {
      provider: providerOn({ notes: [], transport: backend.transport, create }),
      policy: replies(...Array(3).fill(toolCall("counter", {}))),
      toolbox: { host: [counter] },
    });
    expect([played.outcome, count, transports.length]).toEqual(["completed", 3, 4]);
    expect(played.logs.agent.match(/count \d/g)).toEqual(["count 1", "count 2", "count 3"]);
  });

  test("a template's own sidecar is used, and one of another build is replaced, preset and all", async () => {
    const stale = {
      boot: `${RECORD}; mkdir -p /rollcage/bin /rollcage/agent; echo old | tee /rollcage/sidecar.cjs >/rollcage/agent/old`,
    };
    const folder = scratch({ "bin/agent": "ours" });
    const { service, provider } = await onDouble({ templates: { stale, built: await withSidecar() } });
    await openOn(provider, "built");
    const { sh } = await openOn(providerOn(await connect(service.env, { agent: { folder, writable: [] } })), "stale");
    expect(service.sandboxes.map(({ uploads }) => uploads.length)).toEqual([0, 2]);
    const seen = await sh("ls /rollcage/agent; cat /rollcage/agent/bin/agent; find /rollcage -writable");
    expect(seen).toMatchObject({ stdout: "bin\nours", stderr: "" });
  });

  test.each([
    [{ preset: "codex", build: "codex-1", arch: process.arch }, "theirs"],
    [{ preset: "codex", build: "codex-0", arch: process.arch }, "ours"],
    [{ preset: "codex", build: "codex-0", arch: "another" }, "theirs"],
    [{ preset: "aider", build: "aider-0", arch: "another" }, "ours"],
  ])("in a template that holds %j, the preset used is %s", async (contents, used) => {
    const boot = `cp -a /built /rollcage; touch /rollcage/agent/theirs; echo '${JSON.stringify(contents)}' >/rollcage/contents.json`;
    const templates = { base: { boot, mounts: { "/built": await portableSidecar() } } };
    const agent = { name: "codex", folder: `${scratch({ "codex-1/ours": "" })}/codex-1`, writable: [] };
    const { sh } = await openOn((await onDouble({ templates }, { agent })).provider);
    expect((await sh("ls /rollcage/agent")).stdout).toBe(`${used}\n`);
  });

  test("the template's empty passwords are locked, and its open /usr/local is closed", async () => {
    const { sh } = await openOn((await onDouble()).provider, "built");
    expect((await sh("cut -d: -f1,2 /etc/shadow", { isSetup: true })).stdout).toBe("root:!\nuser:!\ndaemon:*\n");
    expect((await sh("touch /usr/local/bin/python3")).stderr).toContain("Permission denied");
  });

  test.each([
    ["envd answers inside the sandbox without a token", { isEnvdOpen: true }, []],
    ["the code interpreter on port 49999 answers", {}, [49999]],
    ["leaves the sandbox's ports open to the public", { proxyWants: null }, []],
  ])("a sandbox is refused and removed if: %s", async (cause, options, openPorts) => {
    const { service, provider } = await onDouble({ ...options, templates: { base: await withSidecar({ openPorts }) } });
    await expect(openOn(provider)).rejects.toThrow(cause);
    expect([service.creations.length, service.living()]).toEqual([1, []]);
  });

  test("a service whose proxy wants envd's token gets that", async () => {
    const { sh } = await openOn((await onDouble({ proxyWants: "envd" })).provider, "built");
    expect((await sh("echo in")).stdout).toBe("in\n");
  });

  test("the network is on for the stages that the task names", async () => {
    const { service, provider } = await onDouble();
    const played = await playOne(task({ image: "built", network: ["setup", "grading"] }), { provider });
    expect([played.outcome, service.sandboxes[0].internet]).toEqual(["completed", [false, true, false, true]]);
  });

  test("creations are paced, and a template that does not exist is asked for once", async () => {
    const { service, provider } = await onDouble({}, { creationsPerSecond: 2 });
    const began = performance.now();
    await Promise.all([1, 2, 3].map(() => expect(openOn(provider, "absent")).rejects.toThrow("'absent' not found")));
    expect(service.creations.map((at, turn) => at - began >= 500 * turn)).toEqual([true, true, true]);
  });

  test.each([
    [{ "retry-after": "2" }, 2000],
    [{}, 5000],
  ])("after a 429 with the headers %j, creation waits %i ms", async (headers, waitMs) => {
    const { service, provider } = await onDouble();
    service.mishaps.push((response) => json(response, 429, { code: 429, message: "slow down" }, headers));
    await openOn(provider, "built");
    expect(service.creations[1] - service.creations[0]).toBeGreaterThan(waitMs - 10);
  });

  test("reaping reads every page", async () => {
    const { service, backend } = await onDouble();
    for (const owner of ["ours", "theirs", "ours", "ours", "ours"])
      await E2bSandbox.create("base", {
        ...readAccount(service.env),
        timeoutMs: 60_000,
        metadata: { [OWNER_LABEL]: owner },
      });
    expect(await backend.reap("ours")).toBe(4);
    expect(service.living().map(({ asked }) => asked.metadata[OWNER_LABEL])).toEqual(["theirs"]);
  });
});

test("a pause holds those who are already waiting", async () => {
  const pacer = new Pacer(50);
  await pacer.turn(never);
  const [began, waiting] = [performance.now(), pacer.turn(never)];
  setTimeout(() => pacer.holdFor(300), 10);
  await waiting;
  expect(performance.now() - began).toBeGreaterThan(300);
});

test("E2B_DOMAIN moves the API too", () => {
  const account = readAccount({ E2B_API_KEY: "k", E2B_DOMAIN: "e2b.example", E2B_API_URL: "" });
  expect(account).toMatchObject({ domain: "e2b.example", apiUrl: "https://api.e2b.example" });
});

test.each([
  ["E2B_API_KEY: must be set", { E2B_API_KEY: undefined }, [], {}],
  ["refused E2B_API_KEY", { E2B_API_KEY: "wrong-key" }, [], {}],
  ["E2B_DOMAIN: must be a host name", { E2B_DOMAIN: "http://localhost" }, [], {}],
  ["E2B mounts no images", {}, ["--sidecar-image", "tool"], {}],
  ["on E2B it names a template", {}, [], { image: "registry.example/swe/task:1" }],
  ["on E2B it names a template", {}, [], { image: "swebench/sweb.eval.x86_64.a_1776_b-1:latest" }],
])("bad input is refused before any sandbox is made: %s", async (cause, env, more, fields) => {
  const service = await theDouble();
  const { args } = await prepareRun([task(fields)]);
  const { code, stderr } = await cli([...args, ...flags, ...more], { env: { ...service.env, ...env } });
  expect([code, stderr, service.creations]).toEqual([2, expect.stringContaining(cause), []]);
  expect(stderr).not.toContain("wrong-key");
});

describe.skipIf(!process.env.E2B_API_KEY)("on the service (it needs E2B_API_KEY)", () => {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => name.startsWith("E2B_")));
  const image = env.E2B_TEST_TEMPLATE ?? null;
  async function count() {
    const [pages, all] = [E2bSandbox.list(readAccount(env)), []];
    while (pages.hasNext) all.push(...(await pages.nextItems()));
    return all.filter(({ metadata }) => OWNER_LABEL in metadata).length;
  }
  everyRemoteSandbox(async () => ({ backend: await connect(env, { creationsPerSecond: 1 }), image }));
  afterAKilledRunner(async () => ({ flags, env, image, count }));
});
