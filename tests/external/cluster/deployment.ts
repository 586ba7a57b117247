// Deploys configs/cluster as docs/cluster.md says to, and looks at it as its administrator.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFailed, onTestFinished, vi } from "vitest";
import { parse, stringify } from "yaml";
import { CONTEXT, startEngine } from "../../support/engine.js";
import { ADMIN_KEY, admin, ok } from "../../support/gateway.js";
import { HUB_TOKEN, serveHub } from "../../support/hub.js";
import { kubectl, NODE, podsIn } from "../../support/kubernetes.js";
import { writeModel } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { jsonl, scratch } from "../../support/scratch.js";

export const IMAGE = process.env.ROLLCAGE_TEST_IMAGE;
export const BUSYBOX = "localhost/busybox:test";
/** For each runner. */
export const CONCURRENCY = 2;
const [ENGINE_PORT, HUB_PORT] = [8000, 8001];

export const run = promisify(execFile);
export const slowly = (check) => vi.waitFor(check, { timeout: 300_000, interval: 1000 });
export const ours = (...args) => kubectl(["-n", "rollcage", ...args]);

/** Shows a server of the test's to pods. The port is fixed, so that a recipe changes only where a test changes it. */
async function showToPods({ url }, port) {
  const forwarder = createServer((socket) => {
    const onward = connect(new URL(url).port, "127.0.0.1");
    socket.on("error", () => onward.destroy()).pipe(onward);
    onward.on("error", () => socket.destroy()).pipe(socket);
  });
  await once(forwarder.listen(port, NODE), "listening");
  onTestFinished(() => void forwarder.close());
  return `http://${NODE}:${port}`;
}

function editYaml(path, edit) {
  const value = parse(readFileSync(path, "utf8"));
  edit(value);
  writeFileSync(path, stringify(value));
}

/** Gives a copy of configs/, with what a user fills in. */
function fillIn(recipe, tasks, keys) {
  const checkout = scratch();
  cpSync("configs", join(checkout, "configs"), { recursive: true });
  const file = (name) => join(checkout, "configs/cluster", name);
  writeFileSync(file("keys.env"), "");
  for (const [name, value] of Object.entries(keys)) appendFileSync(file("keys.env"), `${name}=${value}\n`);
  writeFileSync(file("tasks.jsonl"), jsonl(tasks));
  editYaml(file("recipe.yaml"), (shipped) => Object.assign(shipped, { tasks: "tasks.jsonl" }, recipe));
  editYaml(file("kustomization.yaml"), ({ images, configMapGenerator, patches }) => {
    const [, newName, newTag] = IMAGE.match(/(.*):(.*)/);
    Object.assign(images[0], { newName, newTag });
    configMapGenerator[0].files.push("tasks.jsonl");
    // The node can have fewer cores than five pods ask for.
    const fewerCores = {
      op: "replace",
      path: "/spec/template/spec/containers/0/resources/requests/cpu",
      value: "100m",
    };
    patches.push({ target: patches[0].target, patch: JSON.stringify([fewerCores]) });
  });
  return checkout;
}

async function printState() {
  const said = (args) => kubectl(args).catch(String);
  console.log(await said(["get", "pods", "--all-namespaces", "-o", "wide"]));
  for (const { metadata } of await podsIn("rollcage"))
    console.log(metadata.name, await said(["-n", "rollcage", "logs", "--tail=40", metadata.name]));
}

/** The trainer's way in from outside the cluster. */
async function forwardPort(target) {
  const child = spawn("kubectl", ["-n", "rollcage", "port-forward", target, ":8400"]);
  onTestFinished(() => void child.kill());
  const [said] = await once(child.stdout, "data");
  child.stdout.resume();
  return `http://${String(said).match(/127\.0\.0\.1:\d+/)[0]}`;
}

export async function deploy(tasks, policy) {
  onTestFailed(printState);
  const [engine, model] = [await startEngine(policy), writeModel()];
  const hub = await serveHub(
    Object.fromEntries(readdirSync(model).map((name) => [name, readFileSync(join(model, name), "utf8")])),
  );
  const keys = { ROLLCAGE_ADMIN_KEY: ADMIN_KEY, HF_TOKEN: HUB_TOKEN, HF_ENDPOINT: await showToPods(hub, HUB_PORT) };
  const recipe = {
    ...{ model: "owner/model", engine: await showToPods(engine, ENGINE_PORT), image: BUSYBOX },
    ...{ concurrency: CONCURRENCY, kubernetes_cpu_request: 0.1, memory_mb: 512, disk_mb: 64 },
  };
  const commands = readFileSync("docs/cluster.md", "utf8").match(/^kubectl apply -k configs\/cluster\n[^`]*/m)[0];
  /** Gives the trainer's client. */
  async function applyWith(settings) {
    await run("bash", ["-ec", commands], { cwd: fillIn({ ...recipe, ...settings }, tasks, keys), timeout: 600_000 });
    // A service that met an old gateway starts once more, when the last of those has gone.
    await slowly(async () => {
      const [{ status }] = await podsOf("service");
      const said = await ok(fetch(`http://${status.podIP}:8400/rollouts`, { headers: admin }));
      expect(said.context_length).toBe(settings.context_length ?? CONTEXT);
    });
    await slowly(async () => expect(await readyPods()).toEqual([true, true, true, true, true]));
    return rolloutClient(await forwardPort("service/service"));
  }
  return { engine, hub, applyWith, trainer: await applyWith({}) };
}

const readyPods = async () => (await podsIn("rollcage")).map(({ status }) => status.containerStatuses?.[0].ready);

export const podsOf = async (part) =>
  (await podsIn("rollcage")).filter(({ metadata }) => metadata.labels["app.kubernetes.io/name"] === `rollcage-${part}`);

/** A series that has not appeared yet is 0. */
export async function metricOf({ status }, series) {
  const text = await (await fetch(`http://${status.podIP}:8400/metrics`, { headers: admin })).text();
  expect(text).toContain("process_cpu_seconds_total");
  const line = text.split("\n").find((each) => each.startsWith(`${series} `));
  return Number(line?.slice(series.length) ?? 0);
}

/** As when its node is lost: the process is stopped first, so that it never sees SIGTERM. */
export async function killPod({ metadata, status }) {
  const container = status.containerStatuses[0].containerID.replace("containerd://", "");
  await run("ctr", ["--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGSTOP", container]);
  await ours("delete", "pod", metadata.name, "--now");
}
