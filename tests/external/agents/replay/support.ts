// A real agent under the real `run` command, whose sandbox or runner is killed while the engine is asked for a reply.
import { expect } from "vitest";
import { cacheFolder } from "../../../../common/files.js";
import { Ledger } from "../../../../runner/ledger/ledger.js";
import { cli, exported, prepareRun, startCli } from "../../../support/cli.js";
import { gate, trainedCalls } from "../../../support/engine.js";
import { killOwnSupervisor } from "../../../support/runner.js";
import { AGENTS, BUG } from "../support.js";

const KILLS = {
  sandbox: (runner) => killOwnSupervisor(runner.pid),
  runner: (runner) => runner.kill("SIGKILL"),
};

/** `killAt(prompt, replies)` can name one of `KILLS`. That call is never answered, and the policy does not see it. */
export async function prepareKills(name, policy, killAt, { task = BUG, contextLength = 300_000 } = {}) {
  let runner: ReturnType<typeof startCli>["child"];
  const answered = () => engine.calls.filter(({ ids }) => ids.length > 0);
  const { args, engine, store } = await prepareRun([task], (prompt) => {
    const victim = killAt(prompt, answered().length);
    if (!victim) return policy(prompt);
    KILLS[victim](runner);
    return gate();
  });
  const source = AGENTS[name]?.source;
  args.push("--agent", name, ...(source ? ["--agent-source", source] : []));
  args.push("--context-length", String(contextLength), "--max-turns", "40", "--retries", "4");

  function run(...flags) {
    const started = startCli([...args, ...flags], { env: { ROLLCAGE_CACHE: cacheFolder() } });
    runner = started.child;
    return started.ended;
  }

  /** Each attempt's outcome, with its detail if it diverged. */
  function outcomesOf({ episode_id: episodeId, attempt: last }) {
    const ledger = new Ledger(store, "read");
    const attempts = Array.from({ length: last }, (_, at) => ledger.attempt({ episodeId, attempt: at + 1 }));
    ledger.close();
    return attempts.map(({ outcome, detail }) => (outcome === "diverged" ? detail : outcome));
  }

  /** Runs to the end. Each episode says which of the engine's replies its rows train, by the engine's own memory. */
  async function finish(...flags) {
    const { code, stderr } = await run(...flags);
    expect(code, stderr).toBe(0);
    const audit = await cli(["audit", "--store", store]);
    expect(audit.code, audit.stdout + audit.stderr).toBe(0);
    return (await exported(store)).map((episode) => ({
      ...episode,
      outcomes: outcomesOf(episode),
      trained: trainedCalls(episode.trajectories, answered()),
    }));
  }
  return { run, finish, answered };
}

/** Kills each victim once, when the engine has given so many replies. */
export function afterReplies(victims) {
  const left = new Map(Object.entries(victims));
  return (_, replies) => {
    const victim = left.get(String(replies));
    left.delete(String(replies));
    return victim;
  };
}
