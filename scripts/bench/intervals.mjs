// Measures how often the 95% intervals of scores cover the truth. Takes the number of trials, of which 500 tasks get half.
import { importHelpers } from "./support/test-helpers.mjs";

const { POPULATIONS, coverage, poolOf } = await importHelpers("coverage");

const trials = Number(process.argv[2] ?? 4000);
const DESIGNS = {
  "1 episode": { n: 1 },
  "4 episodes": { n: 4 },
  "8 episodes, 30% lost, k = 4": { n: 8, k: 4, lost: 0.3 },
  "4 episodes, no task shared": { n: 4, apart: true },
};
const shown = ([name, held]) => `${name} ${held.toFixed(1)}${held < 93 || held > 97 ? "*" : ""}`;

for (const tasks of [20, 500])
  for (const [name, population] of Object.entries(POPULATIONS)) {
    console.log(`${tasks} tasks, ${name}`);
    const pool = poolOf(population);
    for (const [design, options] of Object.entries(DESIGNS)) {
      const found = coverage(pool, { tasks, seed: 7, trials: tasks > 20 ? trials / 2 : trials, ...options });
      console.log(`  ${design}: ${Object.entries(found).map(shown).join(", ")}`);
    }
  }
