// Whether the network plugin enforces policies, which the API does not say. A pod with a sandbox's labels dials a
// listener. A control, which a policy lets through, has dialled it first, from the same node.
import { setTimeout as sleep } from "node:timers/promises";
import type { V1Pod } from "@kubernetes/client-node";
import { z } from "zod";
import { randomId } from "../../../../common/digest.js";
import { tryParseJson } from "../../../../common/json.js";
import type { Cluster } from "./cluster.js";
import { labelsOf, type NetworkLabel, type PodOptions, scriptPodOf } from "./pod.js";
import { endingOf, isRunning, type Pod } from "./status.js";

/** configs/kubernetes/network-policy.yaml has it too. */
const PORT = 8766;
/** The time that a plugin is given to apply the policies to a new pod. */
const PATIENCE_S = 30;
const SILENCE_MS = 3000;
/** In a row, since one can be a busy node's doing. */
const MISSES = 4;
const POLL_MS = 250;

const LISTEN = `require("node:net").createServer((socket) => socket.on("error", () => {}).end(process.argv[1])).listen(${PORT});`;

/**
 * It dials until it is answered, or with `silenceMs` until it has not been for that long. Only the listener's word
 * counts, since a service mesh accepts every connection. Its last words are when it was last answered, if ever.
 */
const DIAL = `
const [host, word, silenceMs] = process.argv.slice(1);
const dial = () => new Promise((resolve) => {
  const socket = require("node:net").connect({ host, port: ${PORT}, timeout: 1000 });
  socket.on("data", (data) => resolve(String(data) === word)).on("close", () => resolve(false));
  socket.on("connect", () => socket.setTimeout(10000)).on("timeout", () => socket.destroy()).on("error", () => {});
});
(async () => {
  const startMs = performance.now();
  let [answeredMs, silentSince, misses, isDone] = [null, startMs, 0, false];
  while (!isDone && (silenceMs ? silentSince : performance.now()) - startMs < ${PATIENCE_S * 1000}) {
    misses = (await dial()) ? 0 : misses + 1;
    if (misses === 0) answeredMs = silentSince = performance.now();
    isDone = silenceMs ? misses >= ${MISSES} && performance.now() - silentSince > silenceMs : answeredMs !== null;
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  require("node:fs").writeFileSync("/dev/termination-log", JSON.stringify({ isDone, answeredMs }));
  process.exit();
})();`;
const dialledSchema = z.object({ isDone: z.boolean(), answeredMs: z.number().nullable() });

export interface Trial extends PodOptions {
  readonly startTimeoutS: number;
  readonly cluster: Cluster;
  /** Creates the pod, and gives it once it runs or has succeeded. */
  start(pod: V1Pod): Promise<Pod>;
  remove(name: string): Promise<void>;
}

/** Throws unless a sandbox's network gets closed. Gives the milliseconds for which a new pod still had it. */
export async function tryEnforcement(trial: Trial, cancel: AbortSignal): Promise<number> {
  const { cluster, owner } = trial;
  const word = randomId();
  const names: string[] = [];
  const deadlineS = Math.ceil(3 * (trial.startTimeoutS + 4 * PATIENCE_S));

  function start(role: string, network: NetworkLabel, script: readonly string[], node?: string): Promise<Pod> {
    const name = `rollcage-trial-${word.slice(0, 12)}-${role}`;
    names.push(name);
    return trial.start(scriptPodOf({ name, labels: labelsOf(owner, network), script, node }, { ...trial, deadlineS }));
  }

  async function resultOf({ metadata: { name } }: Pod): Promise<z.output<typeof dialledSchema>> {
    for (;;) {
      const pod = await cluster.readPod(name);
      const ending = pod ? endingOf(pod) : "it was deleted";
      const words = pod?.status.containerStatuses[0]?.state.terminated?.message;
      const result = dialledSchema.safeParse(tryParseJson(words ?? "")).data;
      if (result) return result;
      if (ending) throw new Error(`the pod ${name}, which tries the network, has ended: ${ending}`);
      await sleep(POLL_MS, null, { signal: cancel });
    }
  }

  try {
    const listener = await start("listener", "trial", [LISTEN, word]);
    const dial = [DIAL, listener.status.podIP ?? "", word];
    const control = await start("control", "trial", dial);
    const { answeredMs: readyMs } = await resultOf(control);
    if (readyMs === null)
      throw new Error(
        `its NetworkPolicies cannot be tried, as two pods with the label rollcage.network=trial did not reach each other in ${PATIENCE_S} s. Apply configs/kubernetes/network-policy.yaml, which lets them`,
      );

    // A new pod's network can be slow to come up, and that silence proves nothing.
    const silenceMs = String(SILENCE_MS + 2 * readyMs);
    const { isDone, answeredMs } = await resultOf(
      await start("closed", "none", [...dial, silenceMs], control.spec.nodeName),
    );
    if (!isDone)
      throw new Error(
        `its NetworkPolicies are not enforced: a pod that they close still reached another after ${PATIENCE_S} s. Install a network plugin that enforces them, or give --kubernetes-open-network`,
      );
    const stillThere = await cluster.readPod(listener.metadata.name);
    if (!stillThere || stillThere.metadata.deletionTimestamp || !isRunning(stillThere))
      throw new Error(`the pod ${listener.metadata.name} ended while the network was tried`);
    return answeredMs ?? 0;
  } finally {
    await Promise.all(names.map((name) => trial.remove(name)));
  }
}
