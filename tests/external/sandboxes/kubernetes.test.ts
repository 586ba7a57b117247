// On a real cluster. Rollcage itself has only the account that configs/kubernetes gives the runner.
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { symlink, writeFile } from "node:fs/promises";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { parseAllDocuments } from "yaml";
import { randomId } from "../../../common/digest.js";
import { connectKubernetes } from "../../../runner/sandbox/kinds/kubernetes/backend.js";
import { networkPolicySchema, openingOf } from "../../../runner/sandbox/kinds/kubernetes/network.js";
import { endedBy, podSchema } from "../../../runner/sandbox/kinds/kubernetes/status.js";
import { CreationRefused, RateLimited } from "../../../runner/sandbox/remote/backend.js";
import { contentsFor } from "../../../runner/sandbox/remote/contents.js";
import { remoteProvider } from "../../../runner/sandbox/remote/provider.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { gate, listen } from "../../support/engine.js";
import {
  apply,
  filterPods,
  kubectl,
  makeBusyboxImage,
  makeSidecarImage,
  NODE,
  podsIn,
  squeezeNode,
  writeKubeconfig,
} from "../../support/kubernetes.js";
import { bash } from "../../support/model.js";
import { afterOneCall, never, playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { afterAKilledRunner, everyRemoteSandbox } from "./suite.js";

const NAMESPACE = "rollcage-sandboxes";
const [image, SIDECAR, WITH_PRESET] = ["busybox", "sidecar", "preset"].map((name) => `localhost/${name}:test`);
const KIND = ["--sandbox", "kubernetes"];
const CLOSED = [...KIND, "--sidecar-image", SIDECAR, "--kubernetes-cpu-request", "0.1", "--memory-mb", "512"];
/** This cluster enforces no policy. */
const FLAGS = [...CLOSED, "--kubernetes-open-network"];
const ALL_STAGES = ["setup", "agent", "grading"];
/** The kernel kills the largest of equals, which is then the supervisor. */
const MANY_SMALL_HOGS = `cat /proc/1/oom_score_adj >/proc/$$/oom_score_adj
  for i in $(seq 80); do dd if=/dev/zero bs=10M count=1 | sleep 600 & done; wait`;
const SOLVES = replies(bash("touch done"));

const slowly = (check) => vi.waitFor(check, { timeout: 120_000, interval: 500 });
const manifest = (name) =>
  parseAllDocuments(readFileSync(`configs/kubernetes/${name}.yaml`, "utf8")).map((each) => each.toJS());

async function connectBackend(options) {
  const owner = randomId();
  const backend = await connectKubernetes({
    namespace: NAMESPACE,
    owner,
    sidecarImage: SIDECAR,
    contents: await contentsFor(),
    cpus: 2,
    cpuRequest: 0.1,
    memoryMb: 512,
    diskMb: 256,
    maxProcesses: 256,
    startTimeoutS: 120,
    deadlineS: 600,
    placement: {},
    ...options,
  });
  onTestFinished(() => backend.reap(owner));
  const spec = { name: "rollcage-test", image, owner, command: ["sleep", "600"], network: [] };
  return {
    backend,
    owner,
    provider: remoteProvider(backend, { owner, writable: [] }),
    /** The error of a creation that must fail, and leave nothing. */
    async failure(more, cancel = never) {
      const error = await backend.create({ ...spec, ...more }, cancel).then(
        () => expect.fail("it was created"),
        (thrown) => thrown,
      );
      expect(await podsIn(options?.namespace ?? NAMESPACE)).toEqual([]);
      return error;
    },
  };
}

async function openSandbox(options, needs) {
  const { provider, owner } = await connectBackend(options);
  const sandbox = await Sandbox.create(provider, { workdir: "/workspace", image, ...needs });
  onTestFinished(() => sandbox.destroy());
  expect((await sandbox.setUp({ files: {}, setup: null }, never)).exitCode).toBe(0);
  return { owner, sh: async (script, more) => (await sandbox.run(script, { stop: never, ...more })).stdout };
}

/** Another namespace in which the runner has its rights. */
async function newNamespace(...objects) {
  const namespace = `test-${randomId().slice(0, 8)}`;
  const rights = manifest("runner-rbac").filter(({ metadata }) => metadata.namespace === NAMESPACE);
  await apply(
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    ...[...rights, ...objects].map((each) => ({ ...each, metadata: { ...each.metadata, namespace } })),
  );
  await slowly(() => kubectl(["-n", namespace, "get", "serviceaccount", "default"]));
  return namespace;
}

describe.skipIf(!NODE)("on the cluster (scripts/sandboxes/kubernetes.sh starts one)", () => {
  const env = {};

  beforeAll(async () => {
    await kubectl(["apply", "-k", "configs/kubernetes"]);
    await makeBusyboxImage(image);
    await makeSidecarImage(SIDECAR);
    const folder = mkdtempSync(join(tmpdir(), "rollcage-test-"));
    env.KUBECONFIG = await writeKubeconfig(join(folder, "runner.json"), "rollcage", "runner");
    vi.stubEnv("KUBECONFIG", env.KUBECONFIG);
    return () => rmSync(folder, { recursive: true });
  });
  afterAll(() => void vi.unstubAllEnvs());

  everyRemoteSandbox(async () => ({ backend: (await connectBackend()).backend, image }));
  afterAKilledRunner(async () => ({ flags: FLAGS, env, image, count: async () => (await podsIn(NAMESPACE)).length }));

  test("a pod has its limits, deadline and owner, and no token, service links or spare capability", async () => {
    const placement = { nodeSelector: { "kubernetes.io/hostname": "node" } };
    const { sh, owner } = await openSandbox({ placement, cpus: 1.5 });
    const [{ metadata, spec }] = await podsIn(NAMESPACE);
    expect(metadata.labels).toMatchObject({ "rollcage.owner": owner, "rollcage.network": "none" });
    expect(spec).toMatchObject({ ...placement, activeDeadlineSeconds: 600, enableServiceLinks: false });
    expect(spec.volumes.map(({ name }) => name)).toEqual(["sidecar"]);
    expect(spec.containers[0].resources).toEqual({
      requests: { cpu: "100m", memory: "512Mi", "ephemeral-storage": "512Mi" },
      limits: { cpu: "1500m", memory: "512Mi", "ephemeral-storage": "512Mi" },
    });
    const powers = "echo $(grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status)";
    expect(await sh(powers, { isSetup: true })).toBe("CapEff: 00000000000000eb NoNewPrivs: 1 Seccomp: 2\n");
    expect(await sh(powers)).toBe("CapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2\n");
    expect(await sh("touch /rollcage/x 2>&1", { isSetup: true })).toContain("Read-only");
    expect(await sh("echo 2>&1 >/run/rollcage/last-words; ls /dev/termination-log /var/run/secrets")).toMatch(
      /^[^\n]*Permission denied\n$/,
    );
  });

  test("a preset is copied from the sidecar's image, and an image with none or another is named", async () => {
    const codex = { preset: "codex", build: "1" };
    const addPreset = async (folder) => {
      await writeFile(join(folder, "real"), "#!/bin/sh\necho preset", { mode: 0o755 });
      await writeFile(join(folder, "ballast"), Buffer.alloc(200 * 2 ** 20, 1));
      await symlink("real", join(folder, "link"));
    };
    await makeSidecarImage(WITH_PRESET, addPreset, codex);
    const contents = { ...(await contentsFor()), ...codex };
    const preset = { name: "codex", sizeMb: 1 };
    const error = await (await connectBackend({ preset, contents })).failure();
    expect(error).toBeInstanceOf(CreationRefused);
    expect(error.message).toContain("--sidecar-image cannot be used: it holds builtin, not codex");
    const newer = await connectBackend({ contents: { ...(await contentsFor()), sidecar: "another" } });
    expect((await newer.failure()).message).toContain("it was built from another version of Rollcage");
    const larger = await (await connectBackend({ preset, sidecarImage: WITH_PRESET })).failure();
    expect(larger.message).toContain("--sidecar-image is larger than the 258 MB expected");
    const { sh } = await openSandbox({
      preset: { ...preset, sizeMb: 200 },
      contents,
      sidecarImage: WITH_PRESET,
      memoryMb: 1024,
    });
    expect(await sh("/rollcage/agent/link; readlink /rollcage/agent/link")).toBe("preset\nreal\n");
  });

  // Each leaves `done`, so its grader would give 1.
  test.each([
    ["memory", "in one process", "exec tail /dev/zero", {}],
    ["memory", "and the supervisor with it", MANY_SMALL_HOGS, {}],
    ["disk", "and is evicted", "head -c 300000000 /dev/zero >/tmp/big; sleep 600", { diskMb: 64, memoryMb: 1024 }],
  ])("an agent that exhausts its %s %s scores 0", async (limit, how, script, options) => {
    const { provider } = await connectBackend(options);
    const command = afterOneCall(`touch done; ${script}`);
    const played = await playOne(task({ image }), { provider, command, agent_timeout: 200 });
    expect(played).toMatchObject({ outcome: "agent_failed", reward: 0, detail: `the agent exhausted its ${limit}` });
    // Only a living supervisor hands the log over.
    if (how !== "in one process") expect(played.logs.agent).toBeUndefined();
  });

  test("what setup wrote is not taken from the agent's disk", async () => {
    const { provider } = await connectBackend({ diskMb: 64 });
    const write = (path) => `head -c 50000000 /dev/zero >${path}`;
    // Longer than kubelet takes to evict.
    const command = afterOneCall(`${write("/tmp/more")} && sleep 100 && touch done`);
    const played = await playOne(task({ image, setup: write("/big") }), { provider, command, agent_timeout: 200 });
    expect(played).toMatchObject({ reward: 1 });
  });

  describe.skipIf(!existsSync("/sys/fs/cgroup/memory"))("on a node that is short of memory (made on cgroup v1)", () => {
    test.each([
      ["kills the agent", "kubepods/burstable", 150, "exec tail /dev/zero", /ran out of memory/],
      ["kills the supervisor", "kubepods/burstable", 150, MANY_SMALL_HOGS, /OOMKilled/],
      ["evicts the pod", "kubepods", 70, "sleep 600", /The node was low on resource: memory/],
    ])("and %s, there is no reward", async (_, group, freeMb, script, detail) => {
      const { provider } = await connectBackend({ memoryMb: 2048 });
      const policy = () => squeezeNode(group, freeMb).then(() => "Done.");
      const command = afterOneCall(`touch done; ${script}`);
      const played = await playOne(task({ image }), { provider, policy, command, agent_timeout: 200 });
      expect(played).toMatchObject({ outcome: "sandbox_lost", reward: null, detail: expect.stringMatching(detail) });
    });
  });

  test("a pod that is preempted just after its agent survived its own limit has no reward", async () => {
    const { provider } = await connectBackend();
    const metadata = { name: "urgent", namespace: "default" };
    const memory = await kubectl(["get", "node", "node", "-o", "jsonpath={.status.allocatable.memory}"]);
    const containers = [{ name: "all", image, resources: { requests: { memory } } }];
    onTestFinished(() => kubectl(["delete", "pod/urgent", "priorityclass/urgent", "--now"]));
    await apply({ apiVersion: "scheduling.k8s.io/v1", kind: "PriorityClass", metadata, value: 1000 });
    async function policy() {
      await apply({ apiVersion: "v1", kind: "Pod", metadata, spec: { priorityClassName: "urgent", containers } });
      return { text: "Done." };
    }
    const command = `(tail /dev/zero); ${afterOneCall("sleep 600")}`;
    expect(await playOne(task({ image }), { provider, policy, command })).toMatchObject({ reward: null });
  });

  test("a pod that cannot be removed is a warning, and its episode keeps its reward", async () => {
    const namespace = await newNamespace();
    const role = manifest("runner-rbac").find(({ kind }) => kind === "Role");
    const rules = role.rules.map((rule) => ({ ...rule, verbs: rule.verbs.filter((verb) => verb !== "delete") }));
    onTestFinished(() => kubectl(["-n", namespace, "delete", "pods", "--all"]));
    const policy = (prompt) =>
      apply({ ...role, metadata: { name: "runner", namespace }, rules }).then(() => SOLVES(prompt));
    const { args, store } = await prepareRun([task({ image })], policy);
    const { stderr } = await cli([...args, ...FLAGS, "--kubernetes-namespace", namespace, "--log-level", "warn"], {
      env,
    });
    expect(stderr).toMatch(/^Warning: a sandbox could not be removed, .*403/m);
    expect(await exported(store)).toMatchObject([{ reward: 1 }]);
  });

  describe("the start tries the policies", () => {
    async function run(fields) {
      const { args, store, engine } = await prepareRun([task({ image, ...fields })], SOLVES);
      const ran = await cli([...args, ...CLOSED], { env });
      expect(await podsIn(NAMESPACE)).toEqual([]);
      return { ...ran, store, calls: engine.calls.length };
    }

    test.each([
      ["nothing enforces them", { rest: "ACCEPT" }, "its NetworkPolicies are not enforced"],
      ["the control cannot connect either", { rest: "DROP" }, "its NetworkPolicies cannot be tried"],
    ])("and is refused when %s", async (_, filter, cause) => {
      await filterPods(NAMESPACE, filter);
      expect(await run()).toMatchObject({ code: 2, calls: 0, stderr: expect.stringContaining(cause) });
    });

    test("and goes on when they hold from a pod's start", async () => {
      await filterPods(NAMESPACE, { rest: "DROP", labelled: { trial: "ACCEPT" } });
      const { code, stderr, store } = await run();
      expect(code, stderr).toBe(0);
      expect(stderr).not.toContain("late to close");
      expect(await exported(store)).toMatchObject([{ reward: 1 }]);
    });

    test("and makes each pod wait when they are applied late", async () => {
      let connections = 0;
      const server = createServer((socket) => socket.end(String(++connections)));
      await once(server.listen(0, NODE), "listening");
      onTestFinished(() => void server.close());
      const setup = `nc -w 2 ${NODE} ${server.address().port}; true`;
      await filterPods(NAMESPACE, { rest: "ACCEPT", labelled: { none: "DROP" }, lateMs: 12_000 });
      const { code, stderr } = await run({ setup });
      expect([code, connections], stderr).toEqual([0, 0]);
      expect(stderr).toContain("late to close a new pod's network");
      await (await openSandbox({}, { network: ALL_STAGES })).sh(setup);
      expect(connections, "a pod that is not closed does connect").toBe(1);
    });
  });

  test("an agent that forks without end is held to its limit, and graded", async () => {
    const { provider } = await connectBackend({ maxProcesses: 64 });
    const command = afterOneCall(
      "sh -c 'for i in $(seq 200); do sleep 600 & done' 2>said; read why <said; case $why in *fork*) : >done; esac",
    );
    expect(await playOne(task({ image }), { provider, command })).toMatchObject({ reward: 1 });
  });

  test("a pod that reaches its deadline is lost, with no reward", async () => {
    const { provider } = await connectBackend({ deadlineS: 25 });
    const lost = await playOne(task({ image }), { provider, policy: () => ({ text: "", hold: gate() }) });
    expect(lost).toMatchObject({ outcome: "sandbox_lost", reward: null });
    expect(lost.detail).toContain("DeadlineExceeded");
  });

  test("a pod that cannot be scheduled is named with its cause, and can be cancelled", async () => {
    const error = await (await connectBackend({ memoryMb: 2 ** 24, startTimeoutS: 3 })).failure();
    expect(error).toBeInstanceOf(CreationRefused);
    expect(error.message).toMatch(/after 3 s, the pod cannot be scheduled: .*Insufficient memory/);
    const patient = await connectBackend({ memoryMb: 2 ** 24 });
    expect((await patient.failure({}, AbortSignal.timeout(1000))).name).toBe("AbortError");
  });

  test.each([
    [404, true, "not found"],
    [503, false, "503"],
  ])("an image whose registry answers %i is named with its cause", async (status, isFinal, cause) => {
    const registry = await listen(createHttpServer((_, response) => response.writeHead(status).end()));
    const absent = `${new URL(registry).host}/absent:1`;
    const error = await (await connectBackend()).failure({ image: absent });
    expect(error.message).toMatch(new RegExp(`cannot pull the image ${absent}: .*${cause}`));
    expect(error instanceof CreationRefused).toBe(isFinal);
  });

  test("a full quota is waited for, and does not stop the start", async () => {
    const quota = { apiVersion: "v1", kind: "ResourceQuota", metadata: { name: "none" }, spec: { hard: { pods: 0 } } };
    const namespace = await newNamespace(quota);
    await slowly(async () => expect(await kubectl(["-n", namespace, "get", "quota"])).toContain("0/0"));
    const { backend, failure } = await connectBackend({ openNetwork: true, namespace });
    await backend.prefetch([image], never);
    expect(await failure()).toBeInstanceOf(RateLimited);
  });

  test("the start says when no policy closes the network", async () => {
    expect((await connectBackend()).backend.notes).toEqual([]);
    const { args } = await prepareRun([task({ image })], SOLVES);
    const unclosed = [...args, ...CLOSED, "--kubernetes-namespace", await newNamespace()];
    expect(await cli(unclosed, { env })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("agents would have a network"),
    });
    const { code, stderr } = await cli([...unclosed, "--kubernetes-open-network"], { env });
    expect(stderr).toMatch(/Note: sandboxes in test-\w+ have a network, as no NetworkPolicy for egress selects them/);
    expect(code, stderr).toBe(0);
  });

  test("a task that asks for the network gets the open label, or is refused where that is closed too", async () => {
    const closed = await connectBackend({ namespace: await newNamespace(manifest("network-policy")[0]) });
    expect((await closed.failure({ network: ALL_STAGES })).message).toContain("the task asks for the network");
    await openSandbox({}, { network: ALL_STAGES });
    expect((await podsIn(NAMESPACE))[0].metadata.labels["rollcage.network"]).toBe("open");
  });

  test.each([
    [{ network: ["setup"] }, FLAGS, "cannot switch a pod's network safely"],
    [{ image: null }, FLAGS, "image: a pod needs one"],
    [{}, KIND, "needs --sidecar-image"],
    [{}, [...FLAGS, "--cpus", "0.05"], "must not be more than --cpus"],
    [{}, [...FLAGS, "--kubernetes-placement", '{"hostNetwork": true}'], "hostNetwork"],
    [{}, [...FLAGS, "--kubernetes-placement", '{"runtimeClassName": "absent"}'], 'RuntimeClass "absent" not found'],
    [{}, [...FLAGS, "--kubernetes-context", "absent"], 'no cluster for the context "absent"'],
    [{}, [...FLAGS, "--kubernetes-namespace", "default"], "may not create pods"],
  ])("bad input is refused before any episode: %#", async (fields, flags, cause) => {
    const { args } = await prepareRun([task({ image, ...fields })]);
    expect(await cli([...args, ...flags], { env })).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
  });

  test("a kubeconfig that is absent or broken is named, and not quoted", async () => {
    const { args } = await prepareRun([task({ image })]);
    const HOME = scratch({ broken: "users:\n  - token: hunter2\n bad: [" });
    const absent = await cli([...args, ...FLAGS], { env: { HOME } });
    expect(absent).toMatchObject({ code: 2, stderr: expect.stringContaining("found no cluster") });
    const broken = await cli([...args, ...FLAGS], { env: { KUBECONFIG: join(HOME, "broken") } });
    expect(broken).toMatchObject({ code: 2, stderr: expect.stringContaining("cannot be read") });
    expect(broken.stderr).not.toContain("hunter2");
  });

  test("the runner's account is refused everything else", async () => {
    const asRunner = (line) => kubectl(line.split(" "), { config: env.KUBECONFIG });
    const trial = `run trial --image ${image} --dry-run=server`;
    expect(await asRunner(`-n ${NAMESPACE} ${trial}`)).toContain("created");
    await expect(asRunner(`-n ${NAMESPACE} ${trial} --privileged`)).rejects.toThrow("violates PodSecurity");
    for (const line of [
      `-n ${NAMESPACE} get secrets`,
      `-n ${NAMESPACE} create token default`,
      `-n ${NAMESPACE} delete networkpolicy deny-all --dry-run=server`,
      `-n ${NAMESPACE} delete rolebinding runner --dry-run=server`,
      `-n rollcage ${trial}`,
      "-n rollcage get secrets",
      "get pods --all-namespaces",
      "get nodes",
    ])
      await expect(asRunner(line), line).rejects.toThrow(/forbidden/i);
    await expect(asRunner(`-n ${NAMESPACE} auth can-i patch pods`)).rejects.toMatchObject({ stdout: "no\n" });
  });
});

test.each([
  [{ matchLabels: { a: "1" } }, [], null],
  [{ matchLabels: { a: "2" } }, [], "no NetworkPolicy for egress selects them"],
  [{ matchExpressions: [{ key: "a", operator: "In", values: ["1"] }] }, [], null],
  [{ matchExpressions: [{ key: "b", operator: "NotIn", values: ["1"] }] }, [], null],
  [{ matchExpressions: [{ key: "b", operator: "Exists" }] }, [], "no NetworkPolicy for egress selects them"],
  [{ matchExpressions: [{ key: "a", operator: "DoesNotExist" }] }, [], "no NetworkPolicy for egress selects them"],
  [{}, [{}], "the NetworkPolicy p allows some egress"],
])("a policy for %j with the rules %j", (podSelector, egress, opening) => {
  const spec = { podSelector, policyTypes: ["Egress"], egress };
  const policies = [networkPolicySchema.parse({ metadata: { name: "p" }, spec })];
  expect(openingOf(policies, { a: "1" }, "Egress")).toBe(opening);
  expect(openingOf(policies, { a: "1" }, "Ingress")).toBe("no NetworkPolicy for ingress selects them");
});

function endedPod(status, { reason = "OOMKilled", words, watchExit = 0 } = {}) {
  const containerStatuses = [
    { name: "sandbox", image, state: { terminated: { exitCode: 137, reason } } },
    {
      name: "watch-memory",
      image,
      state: { terminated: { exitCode: watchExit, message: words && JSON.stringify(words) } },
    },
  ];
  return podSchema.parse({ metadata: { name: "p" }, status: { phase: "Failed", containerStatuses, ...status } });
}

// The words are those of Kubernetes 1.34. A container is OOMKilled even for a kill that it survived.
test.each([
  ["Evicted", "The node was low on resource: memory. ", "host"],
  ["Evicted", "The node was low on resource: ephemeral-storage. ", "host"],
  ["Evicted", "The node was low on resource: pids. ", "host"],
  ["Evicted", "The node had condition: [DiskPressure]. ", "host"],
  ["Preempting", "Preempted in order to admit critical pod", "host"],
  ["Terminated", "Pod was terminated in response to imminent node shutdown.", "host"],
  ["Evicted", 'Container sandbox exceeded its local ephemeral storage limit "64Mi". ', "disk"],
  ["Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 320Mi. ", "disk"],
])("a pod that is %s with %j was ended by its %s", (reason, message, cause) => {
  expect(endedBy(endedPod({ reason, message }))).toBe(cause);
});

test.each([
  ["True", "host"],
  ["False", "memory"],
])("a pod whose DisruptionTarget is %s was ended by its %s", (status, cause) => {
  expect(endedBy(endedPod({ conditions: [{ type: "DisruptionTarget", status }] }))).toBe(cause);
});

test.each([
  [137, "host"],
  [0, "memory"],
])("a pod whose memory watch exits with %i and no words was ended by its %s", (watchExit, cause) => {
  expect(endedBy(endedPod({}, { watchExit }))).toBe(cause);
});

// Each reading is of the times at the limit, the kills and the bytes in use, of 100.
test.each([
  ["at its limit", [0, 0, 10], [1, 5, 0], "OOMKilled", "memory"],
  ["with its node", [0, 0, 90], [0, 5, 0], "OOMKilled", "host"],
  ["with its node, long after its limit", [1, 1, 90], [1, 5, 0], "OOMKilled", "host"],
  ["unseen, when nearly full", [0, 0, 10], [0, 0, 90], "OOMKilled", "memory"],
  ["unseen, when nearly empty", [0, 0, 10], [0, 0, 10], "OOMKilled", "host"],
  ["long after a kill", [1, 1, 90], [1, 1, 90], "OOMKilled", undefined],
  ["with no kill", [0, 0, 90], [0, 0, 90], "Error", undefined],
])("a container on cgroup v2 that ends %s", (_, earlier, last, reason, cause) => {
  const words = [earlier, last].map(([oom, kills, bytes]) => [
    `memory.events oom ${oom}`,
    `memory.events oom_kill ${kills}`,
    `memory.current ${bytes}`,
    "memory.max 100",
  ]);
  expect(endedBy(endedPod({}, { reason, words }))).toBe(cause);
});
