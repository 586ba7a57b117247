// Real time, since the point is each client's own timers. All agents wait side by side.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { buildAgent } from "../../../src/app/agent.js";
import { never } from "../../support/runner.js";
import { AGENTS, chosen, FIX, inOrder, playAgent } from "../agents/support.js";

/** Longer than the longest timeout that any of them has by default, which is 900 s. */
const SILENCE_MS = 960_000;

test("fault 19: every agent waits out a long silence, and asks only once", async ({ annotate }) => {
  const names = chosen.filter((name) => name !== "swe-agent" || AGENTS[name].source);
  if (names.length < chosen.length) await annotate("swe-agent is left out: SWE_AGENT_SOURCE does not name a checkout");
  for (const name of names) await buildAgent({ agent: name, agent_source: AGENTS[name].source }, never);

  const wait = async (name) => {
    const { shell, ending } = AGENTS[name];
    const late = () => ({ text: shell(FIX), holdHeaders: sleep(SILENCE_MS) });
    const played = await playAgent(name, inOrder([late, ...ending]), { agent_timeout: 600 });
    // A client that gave up and asked again would have left a fault behind.
    const seen = [played.outcome, played.reward, played.chains, played.session.faults];
    expect.soft(seen, `${name}: ${played.why}`).toEqual(["completed", 1, [["main", null, 1 + ending.length]], []]);
  };
  await Promise.all(names.map(wait));
});
