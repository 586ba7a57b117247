// Measures how often `report` is right on simulated runs. Takes the number of seeds.
import { buildReport } from "../../dist/src/report/report.js";
import { importHelpers } from "./support/test-helpers.mjs";

const { CAUSES, SHAPES, from, simulatedRun } = await importHelpers("simulated-run");

const seeds = Number(process.argv[2] ?? 200);
const worst = (seed, options) => buildReport(simulatedRun(seed, options), { run: [] }).comparisons[0];
const share = (count, holds) =>
  `${Array.from({ length: count }, (_, seed) => holds(seed + 1)).filter(Boolean).length} of ${count}`;

for (const [name, shape] of Object.entries(SHAPES)) {
  console.log(`${name}\n  false alarms: ${share(seeds, (seed) => worst(seed, shape))}`);
  const at = Math.round(0.6 * shape.steps);
  for (const [what, cause] of Object.entries(CAUSES)) {
    const isNamed = (seed) => {
      const found = worst(seed, { ...shape, plant: from(at, cause) });
      return found?.changes[0].what === what && Math.abs(found.version - at) <= 1;
    };
    console.log(`  ${what} named first, within one version: ${share(Math.ceil(seeds / 10), isNamed)}`);
  }
}
