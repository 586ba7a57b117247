import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { cli, eventually } from "../../support/cli.js";
import { ok } from "../../support/gateway.js";
import { refusal, startService } from "../../support/rollouts.js";

const part = (more) => ({ version: 1, replica: "a", present: true, tokens: 10, mean: 1, largest: 2, bias: 0, ...more });
const reported = async (store, ...flags) =>
  JSON.parse((await cli(["report", "--store", store, "--json", ...flags])).stdout);

test("a trainer's checks are reported by version and replica, and pruned with their run", async () => {
  const { submit, wait, acknowledge, send, store, printed, stop } = await startService();
  const check = (body) => send("/logprob_checks", { parts: [], ...body });
  expect(await refusal(check({ id: "early" }))).toContain("no episode for training");
  const runs = [];
  for (const [id, more] of Object.entries({ a: {}, b: { sampling: { top_p: 0.5 } }, c: { purpose: "eval" } })) {
    await submit(id, { n: 1, ...more });
    runs.push((await wait(id)).run_id);
    await acknowledge(id);
  }
  const fault = { cause: "replica", message: "only the tokens of b differ" };
  const first = { id: "1", episode_id: "a-0", version: 1, parts: [part(), part({ replica: "b" })], fault };
  const later = [part({ tokens: 30, mean: 3, largest: 5, bias: -2 }), part({ present: false })];
  for (const body of [first, first, { ...first, id: "2", version: 2, parts: later }, { id: "3", parts: [part()] }])
    await ok(check(body));
  expect(await refusal(check({ id: "4", episode_id: "x" }))).toContain('no episode "x"');
  expect(await refusal(check({ id: "4", parts: [part({ mean: -1 })] }))).toContain("mean");
  await eventually(() => expect(printed.stderr).toContain(fault.message));

  const inFirstRun = [
    part({ tokens: 40, mean: 2.5, largest: 5, bias: -1.5, run_id: runs[0] }),
    part({ replica: "b", run_id: runs[0] }),
    part({ present: false, run_id: runs[0] }),
  ];
  expect(await reported(store)).toMatchObject({
    logprob_gaps: [...inFirstRun, part({ run_id: runs[1] })],
    logprob_faults: [{ ...fault, run_id: runs[0], first_version: 1, last_version: 2, checks: 2 }],
  });
  expect(await reported(store, "--run", runs[1])).toMatchObject({ logprob_gaps: [part()], logprob_faults: [] });
  const { stdout } = await cli(["report", "--store", store, "--run", runs[0]]);
  expect(stdout).toMatch(/^The trainer's check of logprobs failed 2 times from version 1 to 2: only the tokens of b/);
  expect(stdout).toMatch(/^1 +a +the same +40 +2\.5000 +5\.0000 +-1\.5000$/m);

  await stop("SIGTERM");
  const pruned = await cli(["prune", "--store", store, "--run", runs[0], "--delete"]);
  expect(pruned.code, pruned.stderr).toBe(0);
  const ledger = new Database(join(store, "ledger.db"));
  expect(ledger.prepare("SELECT id FROM logprob_checks").pluck().all()).toEqual(["3"]);
  ledger.close();
});
