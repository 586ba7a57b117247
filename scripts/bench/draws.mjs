// Groups with a signal for each sampled token, as a multiple of what drawing evenly gives. Takes the number of seeds.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { importHelpers } from "./support/test-helpers.mjs";

const { GROUP_SIZE, GROUPS_PER_STEP, ScriptedPolicy, WORLDS, drawAsOracle, drawEvenly, hasSignal, spendBudget } =
  await importHelpers("drawn-policy");
const { scriptedService } = await importHelpers("scripted-service");

async function drawByService(policy, seed) {
  const store = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  const served = scriptedService(store, [...policy.tasks.keys()], (id) => policy.play(id), { n: GROUP_SIZE });
  try {
    return await spendBudget(policy, async (at) => {
      const { groupsLeft } = policy;
      const count = Math.min(GROUPS_PER_STEP, groupsLeft);
      const { groups, group_ids } = await served.draw({ id: `${seed}-${at}`, count, max_groups: groupsLeft });
      await served.service.acknowledge(group_ids);
      return groups.filter(({ episodes }) => hasSignal(episodes.map(({ reward }) => reward))).length;
    });
  } finally {
    await served.close();
    rmSync(store, { recursive: true });
  }
}

for (const [name, world] of Object.entries(WORLDS)) {
  console.log(name);
  for (let seed = 1; seed <= Number(process.argv[2] ?? 1); seed++) {
    const [even, drawn, oracle] = [0, 1, 2].map(() => new ScriptedPolicy(seed, world));
    const rates = [await drawEvenly(even), await drawByService(drawn, seed), await drawAsOracle(oracle)];
    const ratio = (at) => (rates[at] / rates[0]).toFixed(2);
    const share = (policy, at) =>
      `${Math.round((100 * rates[at] * policy.sampledTokens * GROUP_SIZE) / policy.episodes)}%`;
    const tries = [...drawn.tasks.values()].map(({ groups }) => groups);
    console.log(
      `  seed ${seed}: service ${ratio(1)}, oracle ${ratio(2)};`,
      `with a signal: evenly ${share(even, 0)}, service ${share(drawn, 1)}, oracle ${share(oracle, 2)};`,
      `groups of one task: ${Math.min(...tries)} to ${Math.max(...tries)}`,
    );
  }
}
