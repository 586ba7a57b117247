// The cost of a local episode, many at once, and the pipeline beside staged batches. BENCH_SHARE=0.1 runs a tenth.
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Stages } from "../../dist/runner/schedule/stages.js";
import { STAGES } from "../../dist/runner/task/stages.js";
import { barrier, withRig } from "./episodes/rig.mjs";
import { drawTimes, idealPipelineMs, idealStagedMs, inBatches, SCALE, SHAPE } from "./episodes/stage-times.mjs";
import { percentile, printTable } from "./support/report.mjs";
import { scaled } from "./support/rounds.mjs";

const [ALONE, AT_ONCE, PIPELINED] = [20, 200, 48].map(scaled);
const SEED = 1;
const LEAST_SPEED_UP = 1.55;
const TRIVIAL = {
  prompt: "Say that you are done.",
  files: { "notes.txt": "Nothing to do.\n" },
  grader: { kind: "command", command: "test -f notes.txt" },
};

const seconds = (ms) => (ms / 1000).toFixed(1);
const stageMs = (results, stage) => results.map((result) => result.stageMs[stage]);

async function timed(work) {
  const start = performance.now();
  const results = await work();
  return { results, ms: performance.now() - start };
}

/** From before its session is opened until its sandbox is gone and the ledger has it. */
async function oneAtATime() {
  const runs = [];
  await withRig({ tasks: Array(ALONE).fill(TRIVIAL) }, async ({ groups, play }) => {
    for (const group of groups) runs.push(await timed(() => play([group])));
  });
  const [whole, results] = [runs.map(({ ms }) => ms), runs.flatMap(({ results }) => results)];
  const row = (name, values) => [name, ...[0.5, 1].map((share) => Math.round(percentile(values, share)))];
  printTable(`${ALONE} one-turn episodes, one at a time`, [
    ["Part", "Median, ms", "Longest, ms"],
    ...STAGES.map((stage) => row(stage, stageMs(results, stage))),
    row("the whole episode", whole),
  ]);
}

/** Of this process, and of all those below it. A shared page counts once in all. */
function memoryMb() {
  const field = (pid, file, name) => {
    try {
      return Number(readFileSync(`/proc/${pid}/${file}`, "utf8").match(`\\n${name}:\\s+(\\d+)`)?.[1] ?? 0);
    } catch (error) {
      if (error.code === "ENOENT" || error.code === "ESRCH") return 0;
      throw error;
    }
  };
  const pids = readdirSync("/proc").map(Number).filter(Boolean);
  const parents = new Map(pids.map((pid) => [pid, field(pid, "status", "PPid")]));
  const isBelow = (pid) => parents.has(pid) && (parents.get(pid) === process.pid || isBelow(parents.get(pid)));
  const total = (some) => Math.round(some.reduce((sum, pid) => sum + field(pid, "smaps_rollup", "Pss"), 0) / 1024);
  return { own: total([process.pid]), below: total(pids.filter(isBelow)) };
}

/** The engine answers no call until it holds every agent's. */
async function allAtOnce() {
  const calls = barrier(AT_ONCE);
  let start;
  const full = calls.opened.then(() => ({ ms: performance.now() - start, ...memoryMb() }));
  const hold = () => calls.arrive().then(() => full);
  const rig = { tasks: Array(AT_ONCE).fill(TRIVIAL), flags: { concurrency: AT_ONCE }, hold };
  const { results, ms } = await withRig(rig, ({ groups, play }) => {
    start = performance.now();
    return timed(() => play(groups));
  });
  const { ms: fullMs, own, below } = await full;
  printTable(`${AT_ONCE} one-turn episodes at once`, [
    ["Rewarded", "All waiting after, s", "All ended after, s", "Runner and gateway, MB", "Sandboxes, MB", "Each, MB"],
    [results.length, seconds(fullMs), seconds(ms), own, below, (below / AT_ONCE).toFixed(1)],
  ]);
}

/** The same places, but no episode enters a stage until all of its batch have left the one before. */
function staged(stages, size) {
  const gates = Object.fromEntries(STAGES.map((stage) => [stage, barrier(size)]));
  return {
    capacity: size,
    slot() {
      let place;
      return {
        async enter(stage, giveUp) {
          place?.leave();
          place = undefined;
          await gates[stage].arrive();
          place = stages.slot();
          await place.enter(stage, giveUp);
        },
        leave() {
          place?.leave();
          // They are open already, unless this episode has failed.
          for (const gate of Object.values(gates)) gate.open();
        },
      };
    },
  };
}

async function againstBatches() {
  const times = drawTimes(PIPELINED, SEED);
  const tasks = times.map(({ setup, agent, grading }) => ({
    prompt: `Think for ${agent} ms.`,
    setup: `sleep ${setup / 1000}`,
    grader: { kind: "command", command: `sleep ${grading / 1000}` },
  }));
  const hold = (prompt) => sleep(Number(prompt.match(/Think for (\d+) ms/)[1]));
  const { limits, size, pipeline, batches } = await withRig({ tasks, hold }, async (rig) => {
    const { groups, play, config } = rig;
    const limits = { setup: config.setup_concurrency, agent: config.concurrency, grading: config.grading_concurrency };
    const stages = new Stages(limits);
    // A batch has as many sandboxes as the pipeline may.
    const size = stages.capacity;
    return {
      size,
      limits,
      pipeline: await timed(() => play(groups)),
      batches: await timed(async () => {
        // Under their own ids, they would be finished already.
        const again = groups.map((group) => ({ ...group, id: `${group.id}-staged` }));
        for (const batch of inBatches(again, size)) await play(batch, staged(stages, batch.length));
      }),
    };
  });

  const spread = (values) => [0.5, 0.9, 1].map((share) => percentile(values, share)).join(", ");
  printTable(`Stage times of ${PIPELINED} episodes, at 1/${SCALE} of their length`, [
    ["Stage", "Limit", "Median at full length, s", "Sigma", "Drawn: median, p90, longest, ms", "In the pipeline"],
    ...STAGES.map((stage) => [
      ...[stage, limits[stage], SHAPE[stage].median, SHAPE[stage].sigma],
      ...[times.map((each) => each[stage]), stageMs(pipeline.results, stage)].map(spread),
    ]),
  ]);
  const idealMs = idealPipelineMs(times, limits);
  const ideal = (batchSize) => idealStagedMs(times, limits, batchSize);
  const speedUp = batches.ms / pipeline.ms;
  const row = (name, stagedMs, ms) => [name, seconds(stagedMs), seconds(ms), (stagedMs / ms).toFixed(2)];
  printTable("The pipeline against staged batches", [
    ["Batches", "Staged, s", "Pipeline, s", "Speed-up"],
    row(`of ${size}, measured`, batches.ms, pipeline.ms),
    row(`of ${size}, ideal`, ideal(size), idealMs),
    row(`one of ${PIPELINED}, ideal`, ideal(PIPELINED), idealMs),
  ]);
  const verdict = speedUp >= LEAST_SPEED_UP ? "met" : "missed";
  console.log(`Speed-up: ${speedUp.toFixed(2)} (target: at least ${LEAST_SPEED_UP}, ${verdict})`);
}

await oneAtATime();
await allAtOnce();
await againstBatches();
