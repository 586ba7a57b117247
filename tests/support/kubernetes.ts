// The cluster that scripts/sandboxes/kubernetes.sh starts, as its administrator sees it.
import { execFile } from "node:child_process";
import { cp, mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { parse } from "yaml";
import { CONTENTS_FILE, contentsFor } from "../../runner/sandbox/remote/contents.js";
import { portableSidecar } from "../../runner/sandbox/remote/runtime.js";

/** The node's address. It is unset anywhere else, so that no test touches a cluster of the user's. */
export const NODE = process.env.ROLLCAGE_TEST_NODE;
const ADMIN_CONFIG = process.env.KUBECONFIG;

const run = promisify(execFile);

export async function kubectl(args, { input = "", config = ADMIN_CONFIG } = {}) {
  const running = run("kubectl", ["--kubeconfig", config, ...args]);
  running.child.stdin.on("error", () => undefined).end(input);
  return (await running).stdout;
}

export const apply = (...items) =>
  kubectl(["apply", "-f", "-"], { input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) });

export const podsIn = async (namespace) =>
  JSON.parse(await kubectl(["-n", namespace, "get", "pods", "-o", "json"])).items;

/** Writes a kubeconfig that has only this service account's token. */
export async function writeKubeconfig(path, namespace, account) {
  const token = (await kubectl(["-n", namespace, "create", "token", account, "--duration", "6h"])).trim();
  const config = parse(await readFile(ADMIN_CONFIG, "utf8"));
  await writeFile(path, JSON.stringify({ ...config, users: [{ name: config.users[0].name, user: { token } }] }));
  return path;
}

async function makeImage(name, config, fill) {
  const root = await mkdtemp(join(tmpdir(), "rollcage-image-"));
  try {
    await run("chmod", ["755", root]);
    await fill(root);
    await run("bash", ["scripts/sandboxes/kubernetes-image.sh", name, root, JSON.stringify(config)]);
  } finally {
    await rm(root, { recursive: true, force: true });
  }
}

/** It has no C library, and a user and an entry point that a sandbox must override. */
export const makeBusyboxImage = (name) =>
  makeImage(name, { Env: ["PATH=/bin:/rollcage/bin"], User: "1234", Entrypoint: ["/bin/false"] }, async (root) => {
    for (const folder of ["bin", "etc"]) await mkdir(join(root, folder));
    await writeFile(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\n");
    await cp("/bin/busybox", join(root, "bin/busybox"));
    const programs = (await run("/bin/busybox", ["--list"])).stdout.trim().split("\n");
    for (const each of programs) if (each !== "busybox") await symlink("busybox", join(root, "bin", each));
  });

/** As Dockerfile.tool makes it: the sidecar's folder and nothing else. `addPreset` gets the agent's folder. */
export async function makeSidecarImage(name, addPreset = async () => undefined, contents = {}) {
  const folder = await portableSidecar();
  const [, loader] = (await readFile(join(folder, "bin/node"), "utf8")).match(/exec (\S+)/);
  await makeImage(name, {}, async (root) => {
    await cp(folder, join(root, "rollcage"), { recursive: true });
    await cp(join(folder, "lib", basename(loader)), join(root, "rollcage/lib/ld.so"));
    await writeFile(join(root, "rollcage", CONTENTS_FILE), JSON.stringify({ ...(await contentsFor()), ...contents }));
    await addPreset(join(root, "rollcage/agent"));
  });
}

/**
 * Stands in for a network plugin, which this cluster lacks, with nftables in the cluster's own network namespace.
 * `rest` is for pods that it has not seen yet. `labelled` gives, by the label rollcage.network, what it then applies.
 */
export async function filterPods(namespace, { rest, labelled = {}, lateMs = 0 }) {
  const iptables = (line) => run("iptables-nft", line.split(" "));
  await iptables(`-A FORWARD -j ${rest}`);
  const seenAt = new Map();
  let isOn = true;
  const watching = (async () => {
    for (; isOn; await sleep(500))
      for (const { metadata, status } of await podsIn(namespace)) {
        const verdict = labelled[metadata.labels["rollcage.network"]];
        if (!verdict || !status.podIP) continue;
        if (!seenAt.has(status.podIP)) seenAt.set(status.podIP, Date.now());
        if (Date.now() - seenAt.get(status.podIP) < lateMs) continue;
        seenAt.set(status.podIP, Number.POSITIVE_INFINITY);
        for (const chain of ["FORWARD", "INPUT"]) await iptables(`-I ${chain} -s ${status.podIP} -j ${verdict}`);
      }
  })();
  onTestFinished(async () => {
    isOn = false;
    await watching;
    await iptables("-F");
  });
}

/** Leaves the pods this much more memory, as on a node that is nearly full. kubelet watches only the group kubepods. */
export async function squeezeNode(group, freeMb) {
  const file = (name) => `/sys/fs/cgroup/memory/${group}/memory.${name}`;
  const limit = await readFile(file("limit_in_bytes"), "utf8");
  await writeFile(file("force_empty"), "1");
  const used = Number(await readFile(file("usage_in_bytes"), "utf8"));
  await writeFile(file("limit_in_bytes"), String(used + freeMb * 2 ** 20));
  onTestFinished(() => writeFile(file("limit_in_bytes"), limit));
}
