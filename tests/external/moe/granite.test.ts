import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, exported } from "../../support/cli.js";
import { folderOf, gapTo, python } from "../../support/real-models.js";
import { scratch } from "../../support/scratch.js";

const folder = folderOf("ibm-granite/granite-3.1-1b-a400m-instruct");
const BOUND = 0.001;
const EPISODES = 3;

const idsOf = (row) => [...row.prompt_ids, ...row.response_ids];
const hasVersion = (wanted) => (row, at) =>
  row.version_spans.some(({ start, end, version }) => version === wanted && start <= at && at < end);

/** Plays a group with one pause. Gives its rows, and the row and the response's token at which the pause ended. */
async function play(options) {
  const store = scratch();
  const request = { folder, store, episodes: EPISODES, dtype: "float32", ...options };
  const { pause, calls } = await python("tests/external/moe/play.py", request);
  const audit = await cli(["audit", "--store", store]);
  expect(audit.code, audit.stdout + audit.stderr).toBe(0);

  const episodes = await exported(store);
  const rows = episodes.map(({ trajectories, detail }) => {
    expect(trajectories, detail).toHaveLength(1);
    return trajectories[0];
  });
  expect(rows).toHaveLength(EPISODES);
  for (const row of rows) {
    expect(row.response_mask.join("")).toMatch(/^1+0+1+0+1+$/);
    expect(row.routed_experts).toMatchObject({ dtype: "uint8", shape: [idsOf(row).length - 1, 24, 8] });
  }
  // No position's routes were asked for twice.
  const positions = rows.reduce((sum, row) => sum + row.routed_experts.shape[0], 0);
  expect(calls.reduce((sum, { from, to }) => sum + to - from, 0)).toBe(positions);

  const paused = rows[episodes.findIndex(({ session_id }) => session_id === pause.session)];
  expect(idsOf(paused).slice(0, pause.ids.length)).toEqual(pause.ids);
  const resumedAt = pause.ids.length - paused.prompt_ids.length;
  expect(calls).toContainEqual(expect.objectContaining({ session: pause.session, from: pause.ids.length - 1 }));
  expect(paused.response_mask.slice(resumedAt - 1, resumedAt + 1), "the pause is in mid-reply").toEqual([1, 1]);
  return { rows, paused, resumedAt };
}

/** Gives, for each pass, a function that measures its gap, and the share of tokens whose experts it would choose itself. */
async function score(rows, passes) {
  const scores = await python("tests/external/moe/replay.py", { folder, rows, passes });
  return (name, version = 1) => {
    const [pass, counts] = [scores[name], hasVersion(version)];
    const agrees = rows.flatMap((row, r) => pass[r].agrees.filter((_, at) => counts(row, at)));
    const sameExperts = agrees.filter(Boolean).length / agrees.length;
    const label = `tokens of version ${version}, ${name} (${(100 * sameExperts).toFixed(1)}% route alike)`;
    const logprobs = pass.map((each) => each.logprobs);
    return { ...gapTo(label, rows, logprobs, counts), sameExperts };
  };
}

test("replaying the exported routes gives the recorded logprobs, and routes shifted by one position do not", async () => {
  const { rows } = await play({});
  expect(rows.map((row) => [row.min_version, row.max_version])).toEqual(Array(EPISODES).fill([1, 1]));
  const gap = await score(rows, {
    replayed: { replay: true },
    "one late": { replay: true, shift: 1 },
    "one early": { replay: true, shift: -1 },
  });
  expect(gap("replayed").mean).toBeLessThan(BOUND);
  expect(gap("one late").mean).toBeGreaterThan(BOUND);
  expect(gap("one early").mean).toBeGreaterThan(BOUND);
});

test("across an optimizer step in mid-reply, each token keeps the version and the routes that sampled it", async () => {
  const update = join(scratch(), "update.pt");
  const { rows, paused, resumedAt } = await play({ update });
  expect([hasVersion(1)(paused, resumedAt - 1), hasVersion(2)(paused, resumedAt)]).toEqual([true, true]);
  const gap = await score(rows, {
    "old weights, replayed": { replay: true },
    "old weights, routed anew": { replay: false },
    "new weights, replayed": { replay: true, weights: update },
    "new weights, routed anew": { replay: false },
  });

  expect(gap("old weights, replayed", 1).mean).toBeLessThan(BOUND);
  // The engine read the whole prefix anew for these, so this pass is the one that it made.
  const anew = gap("new weights, routed anew", 2);
  expect(anew.mean).toBeLessThan(BOUND);
  expect(anew.sameExperts).toBeGreaterThan(0.95);
  // The step was large enough to show.
  expect(gap("new weights, routed anew", 1).sameExperts).toBeLessThan(0.8);
  expect(gap("old weights, routed anew", 2).mean).toBeGreaterThan(BOUND);

  // For the record. The first is not 0, since the prefix in the row has the routes of the old weights.
  gap("new weights, replayed", 2);
  gap("old weights, replayed", 2);
  gap("new weights, replayed", 1);
  gap("old weights, routed anew", 1);
});

test("an engine in bfloat16 chooses other experts than a trainer in float32, whose replay of them stays close", async () => {
  const { rows } = await play({ dtype: "bfloat16" });
  const gap = await score(rows, { replayed: { replay: true }, "routed anew": { replay: false } });
  const [replayed, anew] = [gap("replayed"), gap("routed anew")];
  expect(anew.sameExperts).toBeLessThan(0.95);
  // Replay narrows the gap, but so few tokens would not show that every time.
  expect(replayed.mean).toBeLessThan(0.1);
});
