// Our client against a double, which the makers' SDK checks. The shared suite also runs on a cluster when
// AKERNEL_SERVER_ADDRESS, AKERNEL_TOKEN and AKERNEL_TEST_SIDECAR_IMAGE are set, in AKERNEL_TEST_IMAGE.
import { execFile, execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { connectAkernel } from "../../../runner/sandbox/kinds/akernel/backend.js";
import { AkernelClient } from "../../../runner/sandbox/kinds/akernel/client.js";
import { readCluster } from "../../../runner/sandbox/kinds/akernel/cluster.js";
import { IMAGE_MOUNT } from "../../../runner/sandbox/kinds/akernel/install.js";
import { portableSidecar } from "../../../runner/sandbox/remote/runtime.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { IS_ROOT } from "../../support/machine.js";
import { bash } from "../../support/model.js";
import { never, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { MEMORY_MB } from "./blame.js";
import { startAkernel } from "./doubles/akernel.js";
import { json } from "./doubles/guest.js";
import { everyCloudSandbox, MAX_PROCESSES, openOn, outOfMemory, providerOn } from "./doubles/scenes.js";
import { afterAKilledRunner, everyRemoteSandbox } from "./suite.js";

const PYTHON = ".venv/akernel/bin/python";
const flagsFor = (sidecarImage) => ["--sandbox", "akernel", ...(sidecarImage ? ["--sidecar-image", sidecarImage] : [])];
const defaults = {
  sidecarImage: "tool",
  runtime: "runsc",
  cpus: 2,
  memoryMb: 4096,
  diskMb: 1024,
  maxProcesses: MAX_PROCESSES,
};
const connect = (env, options) => connectAkernel({ cluster: readCluster(env), ...defaults, ...options });

/** Self-signed, no authority, and for a name that no address has. */
function likeTraefiks() {
  const [key, cert] = ["key", "cert"].map((name) => join(scratch(), name));
  const extensions = [
    "subjectAltName=DNS:a.b.traefik.default",
    "basicConstraints=critical,CA:FALSE",
    "keyUsage=critical,digitalSignature,keyEncipherment,dataEncipherment,keyAgreement",
    "extendedKeyUsage=serverAuth",
  ].flatMap((each) => ["-addext", each]);
  const request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=TRAEFIK DEFAULT CERT"];
  execFileSync("openssl", [...request, ...extensions, "-keyout", key, "-out", cert], { stdio: "pipe" });
  return { key, cert };
}

let current: Promise<unknown> | undefined;
/** One for each test. */
function theDouble(options) {
  if (current) return current;
  const stale = { rollcage: scratch({ "sidecar.cjs": "old" }) };
  current = portableSidecar().then((rollcage) =>
    startAkernel({ images: { task: {}, tool: { rollcage }, stale }, ...options }),
  );
  onTestFinished(async () => {
    await (await current).close();
    current = undefined;
  });
  return current;
}

async function onDouble(serviceOptions, options) {
  const service = await theDouble(serviceOptions);
  const backend = await connect(service.env, options);
  return { service, backend, provider: providerOn(backend), image: "task" };
}

describe.skipIf(!IS_ROOT)("on the double (it needs root, to have two users)", () => {
  everyRemoteSandbox(onDouble);
  afterAKilledRunner(async () => {
    const { env, living } = await theDouble();
    return { flags: flagsFor("tool"), env, image: "task", count: () => living().length };
  });
  everyCloudSandbox(onDouble);
  describe.each(["runsc", "kata"])("under %s", (runtime) =>
    outOfMemory(() => onDouble({ limitsMemory: true }, { runtime, memoryMb: MEMORY_MB }), {
      survives: runtime !== "runsc",
    }),
  );

  test.skipIf(!existsSync(PYTHON))(
    "the makers' SDK works on the double, and asks for what we ask for (scripts/sandboxes/akernel.sh installs it)",
    async () => {
      const { service, provider } = await onDouble({}, { diskMb: 3000 });
      const args = ["tests/external/sandboxes/doubles/akernel_sdk_check.py", "task", "tool", IMAGE_MOUNT];
      const { stdout } = await promisify(execFile)(PYTHON, args, { env: service.env });
      expect(JSON.parse(stdout)).toEqual({
        id: "default-by-the-sdk",
        quick: ["rollcage\n", "oops\n", 3],
        polled: ["secret\n", 0],
        forwarded: "hi",
        running: true,
      });
      expect(service.living()).toEqual([]);

      await openOn(provider, "task");
      const [theirs, ours] = service.sandboxes.map(({ asked }) => asked);
      const [text, number] = [expect.any(String), expect.any(Number)];
      const ownValues = { name: text, env: { RRT_HTTP_TOKEN: text }, createTimeoutSeconds: number };
      expect({ ...ours, storage_limit_mb: 0 }).toEqual({ ...theirs, ...ownValues, scheduleTimeoutSeconds: number });
    },
  );

  test("a run blocks the network unless the task wants it throughout, sets the limits, and leaves nothing", async () => {
    const { env, sandboxes, living } = await theDouble();
    const tasks = [task(), task({ id: "online", image: "task", network: ["setup", "agent", "grading"] })];
    const { args, store } = await prepareRun(tasks, replies(bash("touch done")));
    const limits = ["--cpus", "0.5", "--memory-mb", "512", "--sandbox-lease", "100", "--akernel-runtime", "kata"];
    const { code, stderr } = await cli([...args, ...flagsFor("tool"), ...limits], { env });
    expect(code, stderr).toBe(0);
    expect(stderr).toContain("is not encrypted");
    expect(await exported(store)).toMatchObject([{ reward: 1 }, { reward: 1 }]);
    const askedFor = (image) => sandboxes.find(({ asked }) => asked.rootfs.imageurl === image).asked;
    expect(askedFor(undefined)).toMatchObject({ cpu: 500, memory: 512, idleTimeoutSeconds: 100 });
    expect(askedFor(undefined)).toMatchObject({ rootfs: { runtime: "kata" }, network: { blockNetwork: true } });
    expect([askedFor("task").network, living()]).toEqual([undefined, []]);
  });

  test("a disk is asked for only when a task or a flag wants one, and the runtime has quotas", async () => {
    for (const runtime of ["runsc", "kata"])
      for (const resources of [null, { disk_mb: 10_240 }]) {
        const { provider } = await onDouble({}, { runtime });
        await (await provider.start({ workdir: "/workspace", image: null, resources }, never)).destroy();
      }
    const asked = (await theDouble()).sandboxes.map(({ asked }) => asked.storageMb);
    expect(asked).toEqual([undefined, 20_480, undefined, undefined]);
  });

  test("a cluster with Traefik's default certificate is reached only with that very certificate", async () => {
    const [own, another] = [likeTraefiks(), likeTraefiks()];
    const tls = { key: readFileSync(own.key), cert: readFileSync(own.cert) };
    const { env, url } = await theDouble({ tls });
    const trusting = (AKERNEL_SERVER_CERT) => connect({ ...env, AKERNEL_GATEWAY_ADDRESS: url, AKERNEL_SERVER_CERT });
    for (const file of [undefined, another.cert])
      await expect((await trusting(file)).reap("o")).rejects.toThrow("name its present one in AKERNEL_SERVER_CERT");
    const { sh } = await openOn(providerOn(await trusting(own.cert)));
    expect((await sh("echo reached")).stdout).toBe("reached\n");
  });

  test("the agent's user finds neither the runtime's token nor the cluster's", async () => {
    const { service, provider } = await onDouble();
    const { stdout } = await (await openOn(provider)).sh("env; cat /proc/*/environ /proc/*/cmdline");
    expect(stdout).toContain("supervise-remote");
    for (const token of [service.sandboxes[0].asked.env.RRT_HTTP_TOKEN, service.env.AKERNEL_TOKEN])
      expect(stdout).not.toContain(token);
  });

  const leaky = "RRT_HTTP_TOKEN=x setpriv --reuid 65534 --regid 65534 --clear-groups sleep 1000 & :";
  test.each([
    ["the runtime on port 50090 answers inside the sandbox without a token", { isRuntimeOpen: true }, {}],
    ["any user can read the runtime's token", { boot: leaky }, {}],
    ["does not hold the sidecar of this build", {}, { sidecarImage: "stale" }],
    ["does not hold this version of the preset", {}, { agent: { name: "codex", folder: "/cache/codex-1" } }],
  ])("a sandbox is refused and removed if: %s", async (cause, serviceOptions, options) => {
    const { service, provider } = await onDouble(serviceOptions, options);
    await expect(openOn(provider)).rejects.toThrow(cause);
    expect([service.sandboxes.length, service.living()]).toEqual([1, []]);
  });

  test("a failed creation gives the service's reason", async () => {
    await expect(openOn((await onDouble()).provider, "absent")).rejects.toThrow("ended as failed: cannot pull absent");
  });

  test("creation waits as a 429 says, and takes a reply that is not a stream", async () => {
    const { service, provider } = await onDouble();
    service.mishaps.push(
      (response) => json(response, 429, { code: 429, message: "slow down" }, { "retry-after": "3" }),
      async (response, make) => json(response, 200, { code: 200, data: btoa(JSON.stringify(await make())) }),
    );
    const began = performance.now();
    await openOn(provider);
    expect([performance.now() - began > 3000, service.sandboxes.length]).toEqual([true, 1]);
  });
});

test.each([
  [["http://a.example:8888"], ["http://a.example:8888", "http://a.example:8888"]],
  [
    ["a.example:8888", "a.example"],
    ["https://a.example:8888", "http://a.example"],
  ],
  [
    ["http://a.example", "https://b.example"],
    ["http://a.example", "https://b.example"],
  ],
])("the addresses %j are %j", ([AKERNEL_SERVER_ADDRESS, AKERNEL_GATEWAY_ADDRESS], expected) => {
  const { server, gateway } = readCluster({ AKERNEL_TOKEN: "t", AKERNEL_SERVER_ADDRESS, AKERNEL_GATEWAY_ADDRESS });
  expect([server, gateway]).toEqual(expected);
});

test("a cluster that is reached by HTTPS gets no link in the clear unless that is asked for", () => {
  expect(() => readCluster({ AKERNEL_TOKEN: "t", AKERNEL_SERVER_ADDRESS: "a.example:8888" })).toThrow(
    "or to http://a.example:8888 to send tasks and graders unencrypted",
  );
});

test.each([
  ["AKERNEL_TOKEN: must be set", { AKERNEL_TOKEN: undefined }, "tool", {}],
  ["refused AKERNEL_TOKEN", { AKERNEL_TOKEN: "wrong-token" }, "tool", {}],
  ["AKERNEL_SERVER_ADDRESS: must be HOST", { AKERNEL_SERVER_ADDRESS: "a b" }, "tool", {}],
  ["AKERNEL_SERVER_CERT must name a certificate's file", { AKERNEL_SERVER_CERT: "README.md" }, "tool", {}],
  ["needs --sidecar-image", {}, null, {}],
  ["cannot switch it between stages", {}, "tool", { network: ["setup"] }],
])("bad input is refused before any sandbox is made: %s", async (cause, env, sidecarImage, fields) => {
  const service = await theDouble();
  const { args } = await prepareRun([task(fields)]);
  const { code, stderr } = await cli([...args, ...flagsFor(sidecarImage)], { env: { ...service.env, ...env } });
  expect([code, stderr, service.sandboxes]).toEqual([2, expect.stringContaining(cause), []]);
  expect(stderr).not.toContain("wrong-token");
});

const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => /^AKERNEL_|^NODE_EXTRA_CA/.test(name)));
const { AKERNEL_TEST_SIDECAR_IMAGE: sidecarImage, AKERNEL_TEST_IMAGE: image = null } = env;

describe.skipIf(!env.AKERNEL_TOKEN || !sidecarImage)(
  "on a cluster (it needs AKERNEL_TOKEN and AKERNEL_TEST_SIDECAR_IMAGE)",
  () => {
    const count = async () =>
      (await new AkernelClient(readCluster(env)).list()).filter((id) => id.includes("rollcage-")).length;
    everyRemoteSandbox(async () => ({ backend: await connect(env, { sidecarImage }), image }));
    afterAKilledRunner(async () => ({ flags: flagsFor(sidecarImage), env, image, count }));
  },
);
