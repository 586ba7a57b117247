// The Dockerfile's image and configs/cluster, on a real cluster. The first test needs a new one, and the others deploy over it.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { cli } from "../../support/cli.js";
import { gate, trainedCalls } from "../../support/engine.js";
import { ADMIN_KEY, weightsOf } from "../../support/gateway.js";
import { apply, kubectl, makeBusyboxImage, podsIn } from "../../support/kubernetes.js";
import { bash, textOf } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { BUSYBOX, CONCURRENCY, deploy, IMAGE, killPod, metricOf, ours, podsOf, run, slowly } from "./deployment.js";

const SANDBOXES = "rollcage-sandboxes";
const GROUPS = ["a", "b", "c", "d", "e", "f"];
const N = 2;
/** A command that ran twice, or not at all, scores 0. */
const TASKS = [task(gradedBy('test "$(cat notes | xargs)" = "right second third"'))];

/** Every third conversation begins wrongly. While `hold` is set, a conversation stops in the middle of its second reply. */
function notingPolicy() {
  let begun = 0;
  const state = { hold: undefined, held: 0 };
  function policy(prompt) {
    const turn = prompt.split("<|im_start|>assistant").length - 2;
    if (turn === 0) return bash(`echo ${++begun % 3 ? "right" : "wrong"} >>notes`);
    if (turn === 1 && state.hold) state.held++;
    if (turn === 1) return { text: bash("echo second >>notes"), hold: state.hold, holdAt: 5 };
    return turn === 2 ? bash("echo third >>notes") : "Done.";
  }
  /** Gives the gate, once every place of both runners is held. */
  async function holdAll(start) {
    Object.assign(state, { hold: gate(), held: 0 });
    await start();
    await slowly(() => expect(state.held).toBeGreaterThanOrEqual(2 * CONCURRENCY));
    return () => {
      state.hold.open();
      state.hold = undefined;
    };
  }
  return { policy, holdAll };
}

/** Acknowledges what comes, and so would get a group again only by a fault. */
async function receive(trainer, count) {
  const groups = [];
  while (groups.length < count) {
    const { groups: more } = await trainer.receive({ wait_s: 10 });
    if (more.length > 0) await trainer.acknowledge(...more.map(({ id }) => id));
    groups.push(...more);
  }
  return groups;
}

const noSandboxIsLeft = () => slowly(async () => expect(await podsIn(SANDBOXES)).toEqual([]));

/** Gives a function that runs shell text in a new pod. */
async function shellIn(namespace, labels = {}) {
  const containers = [{ name: "shell", image: BUSYBOX, command: ["sleep", "1200"] }];
  await kubectl(["get", "namespace", namespace]).catch(() => kubectl(["create", "namespace", namespace]));
  await slowly(() =>
    apply({ apiVersion: "v1", kind: "Pod", metadata: { name: "shell", namespace, labels }, spec: { containers } }),
  );
  onTestFinished(() => kubectl(["-n", namespace, "delete", "pod", "shell", "--now"]));
  await kubectl(["-n", namespace, "wait", "--for=condition=Ready", "--timeout=120s", "pod/shell"]);
  return (script) => kubectl(["-n", namespace, "exec", "shell", "--", "sh", "-c", script]);
}

describe.skipIf(!IMAGE)("on the cluster (scripts/cluster/with-cluster.sh starts one)", () => {
  beforeAll(() => makeBusyboxImage(BUSYBOX));

  test("a runner's pod and a gateway's pod are killed in mid-run, and every group arrives once and passes audit", async () => {
    const { policy, holdAll } = notingPolicy();
    const { engine, trainer } = await deploy(TASKS, policy);
    const submit = (ids) => Promise.all(ids.map((id) => trainer.submit(id, { n: N })));
    const [service] = await podsOf("service");

    let release = await holdAll(() => submit(GROUPS.slice(0, 3)));
    const [runner] = await podsOf("runner");
    expect(await metricOf(runner, 'rollcage_stage_occupancy{stage="agent"}')).toBe(CONCURRENCY);
    await killPod(runner);
    release();
    const groups = await receive(trainer, 3);
    expect(await metricOf(service, 'rollcage_attempts_total{outcome="runner_lost"}')).toBeGreaterThanOrEqual(
      CONCURRENCY,
    );

    release = await holdAll(() => submit(GROUPS.slice(3)));
    const gateways = await podsOf("gateway");
    const loads = await Promise.all(gateways.map((pod) => metricOf(pod, "rollcage_sessions_busy")));
    const [busy, callsBefore] = [Math.max(...loads), [...engine.calls]];
    const gateway = gateways[loads.indexOf(busy)];
    const cutCalls = () => callsBefore.filter(({ dropped }) => dropped).length;
    const cutBefore = cutCalls();
    expect(busy).toBeGreaterThan(0);
    await killPod(gateway);
    await slowly(() => expect(cutCalls() - cutBefore).toBeGreaterThanOrEqual(busy));
    release();
    groups.push(...(await receive(trainer, 3)));

    expect(groups.map(({ id, error, episodes }) => [id, error, episodes.length]).sort()).toEqual(
      GROUPS.map((id) => [id, null, N]),
    );
    expect((await trainer.receive({ wait_s: 0 })).groups).toEqual([]);
    expect(await trainer.counts()).toMatchObject({ running: 0, finished: 0, acknowledged: GROUPS.length });
    const episodes = groups.flatMap((group) => group.episodes);
    const rows = episodes.flatMap(({ trajectories }) => trajectories);
    expect(trainedCalls(rows, engine.calls)).toHaveLength(4 * episodes.length);
    const earned = rows.map(({ response_ids }) => Number(textOf(response_ids).includes("echo right")));
    expect(episodes.map(({ reward }) => reward)).toEqual(earned);
    expect(new Set(earned)).toEqual(new Set([0, 1]));
    await noSandboxIsLeft();

    const lines = (await ours("exec", "service-0", "--", "rollcage", "export", "--store", "/data/store")).trim();
    const exportedRows = lines.split("\n").flatMap((line) => JSON.parse(line).trajectories);
    expect(trainedCalls(exportedRows, engine.calls)).toEqual(trainedCalls(rows, engine.calls));

    await ours("rollout", "status", "statefulset/gateway");
    const copies = join(scratch(), "stores");
    await run("bash", ["scripts/copy-stores.sh", copies]);
    const audit = (names) => cli(["audit", ...names.flatMap((name) => ["--store", join(copies, name)])]);
    const whole = await audit(readdirSync(copies));
    expect(whole.code, whole.stdout + whole.stderr).toBe(0);
    expect(whole.stdout).toContain(`Audit passed: ${episodes.length} episodes`);
    const others = readdirSync(copies).filter((name) => name !== gateway.metadata.name);
    expect((await audit(others)).code, "the killed gateway's volume holds sessions").toBe(1);
  });

  test("only a namespace that is marked as a client reaches the pods, and no sandbox does", async () => {
    await deploy(TASKS, replies());
    const addresses = (await podsIn("rollcage")).map(({ status }) => `${status.podIP}:8400`);
    addresses.push(`${await ours("get", "service", "service", "-o", "jsonpath={.spec.clusterIP}")}:8400`);
    const countReached = async (shell) => {
      const tries = addresses.map(
        (address) => `timeout 5 wget -qO /dev/null http://${address}/health && echo reached &`,
      );
      return (await shell(`${tries.join("\n")} wait`)).split("reached").length - 1;
    };
    const trainer = await shellIn("training");
    expect(await countReached(trainer)).toBe(0);
    await kubectl(["label", "namespace", "training", "rollcage.client=true"]);
    await slowly(async () => expect(await countReached(trainer)).toBe(addresses.length));
    // The most that a task can ask for.
    expect(await countReached(await shellIn(SANDBOXES, { "rollcage.network": "open" }))).toBe(0);

    const call = async (url, more = "") =>
      JSON.parse(await trainer(`wget -qO- --header "authorization: Bearer ${ADMIN_KEY}" ${more} ${url}`));
    const { gateways } = await call("http://service.rollcage:8400/rollouts");
    const resumed = gateways.map((url) => call(`${url}/weights/resume`, `--post-data '{"version": 7}'`));
    expect(await Promise.all(resumed)).toMatchObject([{ version: 7 }, { version: 7 }]);
  });

  test("a new recipe replaces every pod, the volumes keep their state, and the image's preset runs", async () => {
    const policy = replies(bash("echo right second third >notes"), bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"));
    const { trainer: before, hub, applyWith } = await deploy(TASKS, policy);
    const shards = async () => (await podsOf("gateway")).map(({ status }) => weightsOf(`http://${status.podIP}:8400`));
    const podIds = async () => (await podsIn("rollcage")).map(({ metadata }) => metadata.uid);
    for (const shard of await shards()) await shard.resume(8);
    await before.submit("old", { n: 1 });
    await receive(before, 1);
    const [counts, oldIds, downloads] = [await before.counts(), await podIds(), hub.requests.length];

    // This agent's Python needs a C library, which busybox lacks.
    const trainer = await applyWith({
      agent: "mini-swe-agent",
      image: IMAGE,
      memory_mb: 2048,
      context_length: 300_000,
    });
    expect((await podIds()).filter((id) => oldIds.includes(id))).toEqual([]);
    expect([await trainer.counts(), hub.requests.length]).toEqual([counts, downloads]);
    for (const shard of await shards()) expect(await shard.weights()).toMatchObject({ version: 8 });

    await trainer.submit("new", { n: 1 });
    const [{ episodes }] = await receive(trainer, 1);
    expect(episodes).toMatchObject([{ outcome: "completed", reward: 1 }]);
    expect(textOf(episodes[0].trajectories[0].prompt_ids)).toContain("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT");
    await noSandboxIsLeft();
  });
});
