import { expect, test } from "vitest";
import { replay, run } from "../../../../src/index.js";
import { prepareRun } from "../../../support/cli.js";
import { AGENTS, BUG, chosen, inOrder } from "../support.js";

test.each(chosen)("an episode of %s plays again with no model, from the store's settings", async (name) => {
  const { shell, ending, source } = AGENTS[name];
  const { store, tasksPath, model, engine } = await prepareRun(
    [BUG],
    inOrder([shell("ls -l"), shell("sed -i s/-/+/ add.sh"), ...ending]),
  );
  const given = { store, tasks: tasksPath, agent_source: source };
  const { episodes } = await run({ ...given, agent: name, model, engine: engine.url });
  const calls = engine.calls.length;

  const { divergence, turns, ending: played, notes } = await replay(episodes[0].episode_id, given);
  expect([divergence, played?.reward, notes, engine.calls.length]).toEqual([null, 1, [], calls]);
  expect(turns.map(({ files_compared }) => files_compared)).toEqual(Array(2 + ending.length).fill(true));
});
