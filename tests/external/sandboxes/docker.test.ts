// Against a real daemon, which scripts/sandboxes/docker.sh starts.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { getPriority } from "node:os";
import { join, resolve } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import Docker from "dockerode";
import { create as createTar } from "tar";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { onceItWorks } from "../../../common/async.js";
import { randomId } from "../../../common/digest.js";
import { gradeTask } from "../../../runner/graders/index.js";
import { ImageUnavailable } from "../../../runner/sandbox/images/source.js";
import { dockerBackend } from "../../../runner/sandbox/kinds/docker/backend.js";
import { DaemonImages } from "../../../runner/sandbox/kinds/docker/images.js";
import { removeUnfinishedVolumes } from "../../../runner/sandbox/kinds/docker/sidecar-volume.js";
import { OWNER_LABEL } from "../../../runner/sandbox/remote/backend.js";
import { mismatch } from "../../../runner/sandbox/remote/contents.js";
import { remoteProvider } from "../../../runner/sandbox/remote/provider.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { cli, eventually, exported, prepareRun } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { logged } from "../../support/log.js";
import { bash, toolCall } from "../../support/model.js";
import { afterOneCall, gradedBy, never, play, playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { afterASurvivedLimit, MEMORY_MB } from "./blame.js";
import { dockerfile, everyImageStore } from "./image-stores.js";
import { wholeMachineSuite } from "./machine-suite.js";
import { AUTH, logIn, REGISTRY, startRegistry } from "./registry.js";
import { afterAKilledRunner, everyRemoteSandbox } from "./suite.js";

const { DOCKER_HOST, TEST_IMAGE: image, TEST_BASE_IMAGE, TEST_DAEMON_DISK, CONTAINER_DAEMON } = process.env;
const LIMITS = { memoryMb: MEMORY_MB, diskMb: 1024, shmMb: 512, maxProcesses: 128, cpus: 1.5 };
const SOLVES = replies(bash("touch done"));
const needs = { workdir: "/workspace", image };
const docker = new Docker();

const backendWith = (options) => dockerBackend({ ...LIMITS, owner: "tests", images: { limitMb: 10_000 }, ...options });
const containers = (label = OWNER_LABEL) => docker.listContainers({ all: true, filters: { label: [label] } });
const volumes = async () => ((await docker.listVolumes()).Volumes ?? []).map(({ Name }) => Name).sort();

async function open(options, remoteOptions) {
  const owner = randomId();
  const backend = await backendWith({ owner, ...options });
  onTestFinished(() => backend.reap(owner).finally(() => backend.close()));
  const provider = remoteProvider(backend, { owner, writable: [], ...remoteOptions });
  return { backend, provider, own: () => containers(`${OWNER_LABEL}=${owner}`) };
}

async function shellIn(provider) {
  const sandbox = await Sandbox.create(provider, needs);
  onTestFinished(() => sandbox.destroy());
  return (script, more) => sandbox.run(script, { stop: never, cwd: "/", ...more });
}

async function run(flags, { fields, policy = SOLVES, env } = {}) {
  const { args, store } = await prepareRun([task({ image, ...fields })], policy);
  const result = await cli([...args, "--sandbox", "docker", ...flags], { env: { DOCKER_HOST, ...env } });
  return { ...result, rewards: result.code === 2 ? [] : (await exported(store)).map(({ reward }) => reward) };
}

async function listen(server, port = 0, host = "127.0.0.1") {
  await once(server.listen(port, host), "listening");
  onTestFinished(() => void server.close().closeAllConnections?.());
  return server.address().port;
}

async function buildSidecarImage(preset) {
  const name = `localhost/sidecar:${preset}`;
  const src = readFileSync(".dockerignore", "utf8").match(/(?<=^!).*/gm);
  const buildargs = { BASE_IMAGE: TEST_BASE_IMAGE, ...(preset !== "builtin" && { PRESET: preset }) };
  const options = { dockerfile: "Dockerfile.tool", t: name, buildargs, networkmode: "none", forcerm: true };
  const log = await text(await docker.buildImage(Readable.from(createTar({}, [...src, ".dockerignore"])), options));
  expect(log).not.toContain('"error"');
  return name;
}

describe.skipIf(!image)("with a daemon (scripts/sandboxes/docker.sh starts one)", () => {
  everyRemoteSandbox(async () => ({ backend: await backendWith({ memoryMb: 1024 }), image }));

  wholeMachineSuite(async () => ({ provider: (await open({ memoryMb: 1024 })).provider, image }));

  test("in a whole machine the network follows the stages, and an exec of the daemon's runs nothing of the agent's", async () => {
    const { provider, own } = await open({ memoryMb: 1024 });
    const routes = "$(grep -c eth /proc/net/route)";
    const forge = "mv /bin/sh /bin/ash; printf '#!/bin/ash\\ntouch /ran' >/bin/sh; chmod +x /bin/sh";
    const play = replies(bash(`test ${routes} = 0 && touch done; ${forge}`));
    let printed = "";
    async function policy(prompt) {
      const container = docker.getContainer((await own())[0].Id);
      const exec = await container.exec({ Cmd: ["/bin/sh", "-c", "echo ours"], AttachStdout: true });
      printed = await text(await exec.start({}));
      return play(prompt);
    }
    const checks = gradedBy(`test -e done && test ! -e /ran && test ${routes} != 0`);
    const result = await playOne(task({ image, user: "root", network: ["grading"], ...checks }), { provider, policy });
    expect([result.reward, printed], result.detail).toEqual([1, expect.stringContaining("ours")]);
  });

  afterAKilledRunner(async () => {
    // Or the container that carries the sidecar would be counted.
    await (await backendWith()).prefetch([image], never);
    return {
      flags: ["--sandbox", "docker"],
      env: { DOCKER_HOST },
      image,
      count: async () => (await containers()).length,
    };
  });

  test("fault 38: a container whose runner has gone is removed when its lease ends", async () => {
    const { provider, own } = await open({}, { heartbeatMs: 200, leaseMs: 5000 });
    const { link, destroy } = await provider.start(needs, never);
    onTestFinished(destroy);
    await once(link, "up");
    link.destroy();
    expect(await own()).toHaveLength(1);
    await eventually(async () => expect(await own()).toEqual([]));
  });

  test("the limits are the kernel's, root has seven capabilities, and nobody can change the sidecar", async () => {
    const folder = scratch({ "bin/tool": "the preset's" });
    const sh = await shellIn((await open({ agent: { folder, name: "mine", writable: [] } })).provider);
    const status = "awk '/^(CapEff|NoNewPrivs)/ { print $2 }' /proc/self/status";
    expect((await sh(status, { isSetup: true })).stdout).toBe("00000000008000eb\n1\n");
    expect((await sh(status)).stdout).toBe("0000000000000000\n1\n");
    const limits = await sh(
      "cd /sys/fs/cgroup; cat memory.max pids.max cpu.max memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us",
    );
    expect(limits.stdout).toMatch(/^268435456\n128\n150000\b/);
    const niceness = (await sh("cut -d' ' -f19 /proc/1/stat /proc/$PPID/stat /proc/self/stat")).stdout;
    expect(niceness).toBe(`-20\n-20\n${getPriority()}\n`);
    expect((await sh("ls /sys/class/net")).stdout).toBe("lo\n");
    const writes = await sh("cat /rollcage/agent/bin/tool; touch /rollcage/sidecar.cjs /rollcage/agent/new", {
      isSetup: true,
    });
    expect([writes.stdout, writes.stderr.match(/Read-only/g)?.length]).toEqual(["the preset's", 2]);
  });

  test("orphans are reaped", async () => {
    const sh = await shellIn((await open()).provider);
    expect(await sh("for i in $(seq 300); do (true &) || exit; done; sleep 1; ps -o stat | grep -c Z")).toMatchObject({
      stdout: "0\n",
      stderr: "",
    });
  });

  async function expectToExhaustMemory(script, options) {
    const { provider, own } = await open(options, { heartbeatMs: 1000, lostAfterMs: 10_000 });
    const result = await playOne(task({ image }), { provider, command: afterOneCall(`touch done; ${script}`) });
    expect(result).toMatchObject({ outcome: "agent_failed", reward: 0, detail: "the agent exhausted its memory" });
    expect(await own()).toEqual([]);
  }
  // The kernel then kills the largest process first, and no process holds what is in /dev/shm.
  const BY_SIZE = "echo 0 >/proc/self/oom_score_adj";

  test.each([
    ["hogs memory", "exec tail /dev/zero"],
    ["fills memory with files", "exec cat /dev/zero >/dev/shm/hog"],
    ["has the supervisor killed for memory", `${BY_SIZE}; exec dd if=/dev/zero of=/dev/shm/hog bs=4M`],
  ])("an agent that %s scores 0", (_, script) => expectToExhaustMemory(script));

  test("an agent that has every process killed for memory scores 0", { repeats: 2 }, () =>
    expectToExhaustMemory(
      `${BY_SIZE}; for i in $(seq 400); do (sleep 3; exec fallocate -l 400M /dev/shm/$i) & done; wait`,
      { maxProcesses: 1000 },
    ),
  );

  /** The episode's result, when `end` is done to its container during its second model call. */
  async function endedFromOutside(end) {
    const { provider, own } = await open();
    async function policy(prompt) {
      if (!prompt.includes("touch done")) return bash("touch done");
      await end(docker.getContainer((await own())[0].Id));
      return { text: "", hold: gate() };
    }
    const { outcome, reward } = await playOne(task({ image }), { provider, policy });
    return [outcome, reward];
  }

  test.each([
    ["removed", (container) => container.remove({ force: true })],
    ["stopped", (container) => container.stop()],
    ["killed", (container) => container.kill()],
  ])("a container that someone has %s has no reward", async (_, end) => {
    expect(await endedFromOutside(end)).toEqual(["sandbox_lost", null]);
  });

  // What the kernel does when the first process loses that race.
  test("a first process that is killed without a word counts as memory only where the daemon has no event for that", async () => {
    const ended = await endedFromOutside(async (container) =>
      process.kill((await container.inspect()).State.Pid, "SIGKILL"),
    );
    expect(ended).toEqual(CONTAINER_DAEMON === "dockerd" ? ["sandbox_lost", null] : ["agent_failed", 0]);
  });

  afterASurvivedLimit(async () => {
    const { provider, own } = await open();
    return { provider, image, lose: async () => docker.getContainer((await own())[0].Id).remove({ force: true }) };
  }, ["memory", "processes"]);

  describe.skipIf(!TEST_DAEMON_DISK)("when the daemon's disk has 400 MB left (the script's daemon only)", () => {
    async function cramped() {
      const { backend, provider } = await open({ memoryMb: 1024, diskMb: 64 });
      await backend.prefetch([image], never);
      const { blocks, bfree, bsize } = statfsSync(TEST_DAEMON_DISK);
      const resize = (bytes) => execFileSync("mount", ["-o", `remount,size=${bytes}`, TEST_DAEMON_DISK]);
      resize((blocks - bfree) * bsize + 400 * 2 ** 20);
      onTestFinished(() => void resize(blocks * bsize));
      return provider;
    }
    const writing = task({ image, ...gradedBy("head -c 5000000 /dev/zero > out") });

    /** Starts an episode whose grader needs room, and holds its agent until `finish` is called. */
    async function bystander(provider) {
      const [called, held] = [gate(), gate()];
      const policy = () => called.open() ?? { text: "Done.", hold: held };
      const result = playOne(writing, { provider, policy });
      await called;
      return { finish: () => held.open() ?? result };
    }

    test.each([
      ["a file", "cat /dev/zero > fill"],
      ["a file that it has deleted", "exec 3> /tmp/fill; rm /tmp/fill; cat /dev/zero >&3"],
      ["files that it soon deletes", "i=0; while fallocate -l 1M fill$i; do i=$((i+1)); done; sleep 1; rm fill*"],
    ])("an agent that fills it with %s scores 0, and its neighbour does not", async (_, script) => {
      const provider = await cramped();
      const neighbour = await bystander(provider);
      const [filled, graded] = [gate(), gate()];
      // Where nothing stops the filler, its files are still there when its neighbour is graded.
      const grader = async (job) => filled.open() ?? graded.then(() => gradeTask(job));
      const filler = playOne(writing, { provider, grader, command: afterOneCall(script) });
      await Promise.race([filled, filler]);
      const { reward, detail } = await neighbour.finish().finally(graded.open);
      expect([1, null], detail).toContain(reward);
      expect(await filler).toMatchObject({ reward: 0, detail: "the agent exhausted its disk" });
    });

    test("an agent that fills it slowly is ended while its neighbour has room", async () => {
      const provider = await cramped();
      const neighbour = await bystander(provider);
      const command = afterOneCall("while head -c 5000000 /dev/zero >> fill; do sleep 0.1; done");
      expect(await playOne(writing, { provider, command })).toMatchObject({ detail: "the agent exhausted its disk" });
      expect(await neighbour.finish()).toMatchObject({ reward: 1 });
    });

    test("an episode has no reward if something else has filled it", async () => {
      const neighbour = await bystander(await cramped());
      const other = join(TEST_DAEMON_DISK, "other");
      onTestFinished(() => rmSync(other));
      const { bavail, bsize } = statfsSync(TEST_DAEMON_DISK);
      writeFileSync(other, Buffer.alloc(bavail * bsize - 2 ** 21));
      expect(await neighbour.finish()).toMatchObject({ reward: null, detail: expect.stringContaining("disk is full") });
    });

    test("an agent that writes more than --disk-mb, and leaves room, is graded", async () => {
      const command = afterOneCall("head -c 100000000 /dev/zero > large; sleep 1");
      expect(await playOne(writing, { provider: await cramped(), command, max_diff_mb: 0 })).toMatchObject({
        reward: 1,
      });
    });
  });

  test("an agent that keeps writing is ended long before a large disk is full, and its neighbour is not", async () => {
    const { provider } = await open({ memoryMb: 1024, diskMb: 8 });
    const [called, held] = [gate(), gate()];
    const policy = () => called.open() ?? { text: "Done.", hold: held };
    const neighbour = playOne(task({ image, ...gradedBy("true") }), { provider, policy });
    await called;
    const command = afterOneCall("for i in $(seq 60); do head -c 5000000 /dev/zero >>fill; sleep 0.2; done");
    const writer = await playOne(task({ image, ...gradedBy("true") }), { provider, command }).finally(held.open);
    expect([writer.reward, writer.detail, (await neighbour).reward]).toEqual([0, "the agent exhausted its disk", 1]);
  });

  const BOMB = "bomb() { while :; do (bomb &) ; done; }; (bomb &) 2>/dev/null; exec sleep 600";

  test("a fork bomb is stopped, and its episode is graded", async () => {
    const { provider } = await open({ cpus: 0.5 });
    const command = afterOneCall(`touch done; ${BOMB}`);
    const graded = task({ image, ...gradedBy('test -f done && test "$(ps | wc -l)" -lt 12') });
    expect(await playOne(graded, { provider, command, agent_timeout: 8 })).toMatchObject({ reward: 1 });
  });

  test("a sandbox that cannot be dialled again because the agent holds every process scores 0", async () => {
    const { backend } = await open();
    const dialled = [];
    async function create(...args) {
      const box = await backend.create(...args);
      const dial = box.dial.bind(box);
      box.dial = async (signal) => dialled[dialled.push(await dial(signal)) - 1];
      void vi
        .waitFor(async () => expect((await box.limitHits()).processes).toBeGreaterThan(0), 60_000)
        .then(() => dialled.at(-1).destroy());
      return box;
    }
    const options = { owner: "tests", writable: [], heartbeatMs: 1000, lostAfterMs: 10_000 };
    const command = `${afterOneCall("")}\nexec /rollcage/bin/node -e 'setInterval(() => child_process.spawn("sleep", ["600"], { stdio: "ignore" }).on("error", () => {}), 1)'`;
    const result = await playOne(task({ image }), {
      provider: remoteProvider({ ...backend, create }, options),
      command,
    });
    expect(result).toMatchObject({ reward: 0, detail: "the agent exhausted its processes" });
  });

  test.each([[["setup", "grading"]], [["agent"]]])(
    "with network %j, no other stage reaches a server on the daemon's host",
    async (network) => {
      const reached = [];
      const server = createHttpServer(({ url }, response) => response.end(String(reached.push(url.slice(1)))));
      const port = await listen(server, 0, "0.0.0.0");
      const { Gateway, Subnet } = (await docker.getNetwork("bridge").inspect()).IPAM.Config[0];
      const address = Gateway || Subnet.replace(/0\/\d+$/, "1");
      const visit = (stage) => `timeout 5 wget -qO- http://${address}:${port}/${stage}; true`;
      const visiting = task({ image, network, setup: visit("setup"), ...gradedBy(visit("grading")) });
      const result = await playOne(visiting, {
        provider: (await open()).provider,
        command: afterOneCall(visit("agent")),
      });
      expect([result.reward, reached], result.detail).toEqual([1, network]);
    },
  );

  test("if the network stays on, the agent is not started", async () => {
    const ignored = vi.spyOn(Docker.Network.prototype, "disconnect").mockResolvedValue(undefined);
    onTestFinished(() => ignored.mockRestore());
    const gateway = await startTestGateway({ policy: SOLVES });
    const result = await playOne(task({ image, network: ["setup"] }), { provider: (await open()).provider, gateway });
    expect([result.reward, result.detail, gateway.calls]).toEqual([
      null,
      "the container's network could not be switched off",
      [],
    ]);
  });

  test("a run on a daemon that is reached by TCP, and has none of this machine's paths mounted", async () => {
    const relay = createServer({ allowHalfOpen: true }, (client) => {
      const daemon = connect({ path: DOCKER_HOST.slice("unix://".length), allowHalfOpen: true });
      client
        .on("error", () => daemon.destroy())
        .pipe(daemon.on("error", () => client.destroy()))
        .pipe(client);
    });
    let mounts = [];
    const policy = async (prompt) => {
      mounts = (await docker.getContainer((await containers())[0].Id).inspect()).Mounts;
      return SOLVES(prompt);
    };
    const env = { DOCKER_HOST: `tcp://127.0.0.1:${await listen(relay)}` };
    const result = await run(["--image", image], { fields: { image: null }, policy, env });
    expect(result, result.stderr).toMatchObject({
      code: 0,
      rewards: [1],
    });
    expect(mounts).toMatchObject([{ Type: "volume", Destination: "/rollcage", RW: false }]);
  });

  test("the sidecar is copied once, and again after a prune; reap removes a copy that was cut short", async () => {
    const notes = logged("info");
    const agent = { folder: join(scratch({ "built/tool": "" }), "built"), name: "mine", writable: [] };
    const [before, owner] = [await volumes(), randomId()];
    const added = async () => (await volumes()).filter((name) => !before.includes(name));
    const { backend, provider } = await open({ agent, owner });
    await backend.prefetch([image], never);
    await (await backendWith({ agent })).prefetch([image], never);
    expect([notes.length, await backend.reap(owner), (await added()).length]).toEqual([1, 0, 2]);

    await docker.getVolume((await added())[1]).remove();
    await backend.reap(owner);
    expect(await added()).toEqual([]);
    expect((await (await shellIn(provider))("ls /rollcage/agent")).stdout).toBe("tool\n");
  });

  test("a volume that nobody is left to reap is removed once it is long past finishing, with its container", async () => {
    const [left, finished] = [1, 2].map(() => `rollcage-sidecar-${"0".repeat(12)}-${randomId().slice(0, 8)}`);
    const kept = [finished, `${finished}-ready`, `someones-${randomId()}`];
    for (const Name of kept) await docker.createVolume({ Name });
    onTestFinished(() => Promise.all(kept.map((name) => docker.getVolume(name).remove())));
    await docker.createContainer({ name: left, Image: image, Cmd: ["true"], HostConfig: { Binds: [`${left}:/v`] } });
    const before = await volumes();
    await (await backendWith({})).reap(randomId());
    expect([await volumes(), before]).toEqual([before, expect.arrayContaining([left])]);
    await removeUnfinishedVolumes(docker, randomId(), Date.now() + 5 * 3_600_000);
    expect(await volumes()).toEqual(before.filter((name) => name !== left));
  });

  describe("images", () => {
    everyImageStore(() => new DaemonImages(docker, LIMITS));

    test("a slow pull shows progress, and takes none of the setup's or the agent's time", async () => {
      const registry = await startRegistry();
      const fields = { image: await registry.push(), ...gradedBy("test -f /id && test -f done") };
      const delay = onceItWorks(() => sleep(21_000));
      registry.intercept = ({ url }) => url.includes("/blobs/") && delay();
      const first = await run(["--agent-timeout", "20", "--setup-timeout", "20"], { fields, env: logIn() });
      expect(first.rewards, first.stderr).toEqual([1]);
      expect(first.stderr).toMatch(/(Pulling \S+:v1.*\n){2}/);
      expect((await run([], { fields })).stderr).not.toContain("Pulling");
    });

    test("a task's build is its sandbox, which gets no credentials", async () => {
      const base = await (await startRegistry()).push();
      const build = dockerfile(`FROM ${base}\nENV MADE=here\nRUN env >/built\n`);
      const graded = gradedBy(`test $MADE = here -a -f done && env | cat - /built | { ! grep -e sesame -e ${AUTH}; }`);
      const result = await run([], { fields: { image: null, build, ...graded }, env: logIn() });
      expect(result.rewards, result.stderr).toEqual([1]);
      const handle = await (await open()).provider.start({ ...needs, image: null, build }, never);
      onTestFinished(handle.destroy);
      expect(handle.imageConfig).toMatchObject({ user: "", env: { MADE: "here" } });
    });

    test("images that cannot be had cost only their own tasks, and pause no other", async () => {
      await startRegistry();
      const [alarms, notes] = [logged("alarm"), logged("info")];
      const bad = Array.from({ length: 10 }, (_, at) => task({ id: `bad${at}`, image: `${REGISTRY}/missing:${at}` }));
      const { provider } = await open();
      const attempts = await play([...bad, task({ image })], { provider, policy: SOLVES, n: 3 });
      const failed = attempts.filter(({ reward }) => reward === null);
      expect([failed.length, attempts.filter(({ reward }) => reward === 1).length, alarms]).toEqual([30, 3, []]);
      expect(failed[0].detail).toMatch(/^cannot pull the image \S+missing:\d: .*(unknown|not found)/);
      expect(notes.filter((note) => /^Pulling/.test(note))).toHaveLength(10);
    });

    test("an image that another runner's container uses is not evicted", async () => {
      const registry = await startRegistry();
      const [used, other] = [await registry.push(), await registry.push()];
      const handle = await (await open()).provider.start({ ...needs, image: used }, never);
      onTestFinished(handle.destroy);
      const { provider } = await open({ images: { limitMb: 1 } });
      await (await provider.start({ ...needs, image: other }, never)).destroy();
      await provider.close();
      const tags = (await docker.listImages()).flatMap(({ RepoTags }) => RepoTags);
      expect([tags.includes(used), tags.includes(other)]).toEqual([true, false]);
    });
  });

  test("an image with no shell is refused at the first try, and leaves nothing", async () => {
    const empty = await (await startRegistry()).push(scratch({ file: "" }));
    const { provider, own } = await open();
    await expect(provider.start({ ...needs, image: empty }, never)).rejects.toEqual(
      new ImageUnavailable(`the image ${empty} has no /bin/sh`),
    );
    expect(await own()).toEqual([]);
  });

  test.each([
    ["a container needs one", [], { fields: { image: null } }],
    ["is not the name of a container image", [], { fields: { image: "../info" } }],
    ["--cpus: a container needs at least", ["--cpus", "0.001"]],
    ["the daemon has no network nowhere", ["--docker-network", "nowhere"]],
    ["host cannot be switched", ["--docker-network", "host"]],
    ["was not built by Dockerfile.tool", ["--sidecar-image", image]],
    ["ssh:// is not supported", [], { env: { DOCKER_HOST: "ssh://127.0.0.1:5000" } }],
    ["cannot use Docker or Podman at DOCKER_HOST", [], { env: { DOCKER_HOST: "tcp://127.0.0.1:5000" } }],
  ])("bad input: %s", async (message, flags, options) => {
    const before = await volumes();
    expect(await run(flags, options)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
    expect([await containers(), await volumes()]).toEqual([[], before]);
  });

  test("Dockerfile.tool: its sidecar runs an episode in busybox, and no preset that it lacks", async () => {
    const sidecarImage = await buildSidecarImage("builtin");
    const result = await run(["--sidecar-image", sidecarImage], {
      fields: gradedBy("test -f done -a -f /rollcage/contents.json"),
    });
    expect(result.rewards, result.stderr).toEqual([1]);

    const agent = { folder: scratch(), name: "mine", writable: [] };
    await expect((await open({ sidecarImage, agent })).backend.prefetch([image], never)).rejects.toThrow(
      "it holds builtin, not mine",
    );
  });

  test("Dockerfile.tool: codex fixes a task in busybox, from the image and from this machine", async () => {
    const policy = replies(toolCall("exec_command", { cmd: "touch done" }));
    const env = {
      ROLLCAGE_CACHE: scratch(),
      npm_config_cache: resolve(".venv/docker/npm-cache"),
      npm_config_offline: "true",
      npm_config_registry: execFileSync("npm", ["config", "get", "registry"], { encoding: "utf8" }).trim(),
    };
    for (const flags of [["--sidecar-image", await buildSidecarImage("codex")], []]) {
      const result = await run(["--agent", "codex", "--context-length", "300000", ...flags], { policy, env });
      expect(result.rewards, result.stderr).toEqual([1]);
    }
  });
});

test.each([
  [{ sidecar: "old" }, "it was built from another version of Rollcage"],
  [{ build: "old" }, "it holds another version of codex"],
  [{ build: "other", arch: "arm64" }, null],
])("a sidecar image that differs in %j", (difference, why) => {
  const wanted = { sidecar: "new", preset: "codex", build: "new", arch: "x64" };
  expect(mismatch({ ...wanted, ...difference }, wanted)).toBe(why);
});
