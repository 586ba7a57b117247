import { expect, test } from "vitest";
import { replay, run } from "../../../../src/index.js";
import { prepareRun } from "../../../support/cli.js";
import { delegating, filler, WINDOWS } from "../policies.js";
import { AGENTS, BUG, chosen, FIX, inOrder, isChosen } from "../support.js";

/** Gives a function that replays the episode. It is told nothing that the store has. */
async function recorded(name, policy, flags) {
  const { store, tasksPath, model, engine } = await prepareRun([BUG], policy);
  const given = { store, tasks: tasksPath, agent_source: AGENTS[name].source };
  const { episodes } = await run({ ...given, ...flags, agent: name, model, engine: engine.url });
  expect(episodes[0].reward).toBe(1);
  return (more) => replay(episodes[0].episode_id, { ...given, ...more });
}
const AS_STORED = { divergence: null, ending: { outcome: "completed", reward: 1 } };

test.for(chosen)("an episode of %s plays again with no model", async (name, { skip }) => {
  const { shell, ending, source } = AGENTS[name];
  skip(name === "swe-agent" && !source, "SWE_AGENT_SOURCE is not set");
  const played = await (await recorded(name, inOrder([shell("date"), shell(FIX), ...ending])))();
  expect(played).toMatchObject({ ...AS_STORED, notes: [] });
  expect(played.turns.map(({ files_compared }) => files_compared)).toEqual(Array(2 + ending.length).fill(true));
});

test.for(["claude-code"].filter(isChosen))("%s plays again with a sub-agent, and stops inside it", async (name) => {
  const play = await recorded(name, delegating(name));
  expect(await play()).toMatchObject(AS_STORED);
  expect(await play({ turn: 3 })).toMatchObject({ divergence: null, ending: null, turns: { length: 3 } });
});

test.for(["claude-code", "codex"].filter(isChosen))("%s plays again through a compaction", async (name) => {
  const play = await recorded(name, filler(AGENTS[name], 7000), { context_length: WINDOWS[name] });
  expect(await play()).toMatchObject(AS_STORED);
});
