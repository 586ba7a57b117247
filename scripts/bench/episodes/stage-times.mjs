// Seeded stage times, and what a scheduler with no costs of its own would make of them.
import { createHash } from "node:crypto";
import { STAGES } from "../../../dist/runner/task/stages.js";

/**
 * Log-normal, in a real task's seconds. The medians and spreads are assumed, not measured: a minute to start an image,
 * five of agent, and a minute of tests with the longest tail. The caps are timeouts: ours for setup, and those of
 * NeMo Gym's swebench_openhands.yaml for the rest.
 */
export const SHAPE = {
  setup: { median: 60, sigma: 0.5, cap: 600 },
  agent: { median: 300, sigma: 0.6, cap: 1800 },
  grading: { median: 60, sigma: 1, cap: 900 },
};
export const SCALE = 100;

function normal(name) {
  const bytes = createHash("sha256").update(name).digest();
  const [u, v] = [0, 4].map((at) => (bytes.readUInt32BE(at) + 0.5) / 2 ** 32);
  return Math.sqrt(-2 * Math.log(u)) * Math.cos(2 * Math.PI * v);
}

/** Each episode's scaled milliseconds in each stage. */
export function drawTimes(count, seed) {
  const draw = (stage, at) => {
    const { median, sigma, cap } = SHAPE[stage];
    return Math.round((Math.min(median * Math.exp(sigma * normal(`${seed} ${stage} ${at}`)), cap) * 1000) / SCALE);
  };
  return Array.from({ length: count }, (_, at) => Object.fromEntries(STAGES.map((stage) => [stage, draw(stage, at)])));
}

export const inBatches = (items, size) =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));

/** First come, first served. Gives the jobs with the times at which they leave the stage. */
function through(jobs, stage, limit) {
  const freeAt = Array(limit).fill(0);
  return jobs
    .toSorted((a, b) => a.at - b.at)
    .map((job) => {
      const place = freeAt.indexOf(Math.min(...freeAt));
      freeAt[place] = Math.max(freeAt[place], job.at) + job[stage];
      return { ...job, at: freeAt[place] };
    });
}

/** With queues of any length between the stages. */
export function idealPipelineMs(times, limits, stages = STAGES) {
  const waiting = times.map((each) => ({ ...each, at: 0 }));
  return Math.max(...stages.reduce((jobs, stage) => through(jobs, stage, limits[stage]), waiting).map(({ at }) => at));
}

export const idealStagedMs = (times, limits, batchSize) =>
  inBatches(times, batchSize)
    .flatMap((batch) => STAGES.map((stage) => idealPipelineMs(batch, limits, [stage])))
    .reduce((sum, ms) => sum + ms);
