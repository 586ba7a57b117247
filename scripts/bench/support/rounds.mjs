// Measures several sides again and again, for figures that vary from run to run.
import { percentile } from "./report.mjs";

export const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);

/** BENCH_SHARE=0.1 makes a size a tenth. */
export const scaled = (size) => Math.ceil(size * Number(process.env.BENCH_SHARE ?? 1));

/** The entries whose names match BENCH_SIDES. */
export const chosen = (sides) =>
  Object.entries(sides).filter(([name]) => new RegExp(process.env.BENCH_SIDES ?? "", "i").test(name));

/** `sides` pairs each name with `measure`'s arguments. They take turns, so that the machine's changing speed falls on all alike. */
export async function inRounds(sides, measure, rounds = ROUNDS) {
  const runs = new Map(sides.map(([name]) => [name, []]));
  for (let round = 0; round < rounds; round++)
    for (const [name, side] of sides) runs.get(name).push(await measure(...side));
  const valuesOf = (name, key) => runs.get(name)?.map((run) => run[key]) ?? [Number.NaN];
  return { valuesOf, medianOf: (name, key) => percentile(valuesOf(name, key), 0.5) };
}
