// Refuses a fork that cannot work, before any sandbox is made for it.
import { InputError } from "../../common/errors.js";
import { whyNoReplay } from "../../runner/attempt/replay-safety.js";
import type { Gateways } from "../../runner/gateways/gateways.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { type Forked, recordingOf, type Source, whyUnlikeSource } from "../../runner/schedule/forks.js";
import type { RunnerPlan } from "./runner.js";

interface ForkParts {
  readonly ledger: Ledger;
  readonly gateways: Gateways;
  readonly runner: RunnerPlan;
  /** Of the run that the fork will belong to. */
  readonly identity: object;
}

export async function requireForkable(parts: ForkParts, source: Source, group: Forked): Promise<void> {
  const { ledger, gateways, runner, identity } = parts;
  try {
    const problem = whyNoReplay(group.task, runner.toolbox) ?? whyUnlikeSource(ledger, source, group, { ...identity });
    if (problem) throw new InputError(problem);
    await recordingOf(ledger, gateways, source.fork);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    throw new InputError(`the episode ${source.fork.episode_id} cannot be forked: ${error.message}`);
  }
}
