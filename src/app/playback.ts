// One attempt on a gateway of its own, which has a recording in place of a model, and a store that is thrown away.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { divergenceAtEnd } from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { log } from "../../common/log.js";
import { startGateway } from "../../gateway/gateway.js";
import { loadRecording } from "../../gateway/replay/load.js";
import { Playback, type PlaybackOptions } from "../../gateway/replay/playback.js";
import { type SessionRecord, SessionStore } from "../../gateway/store/store.js";
import { runAttempt } from "../../runner/attempt/attempt.js";
import type { AttemptControl, AttemptSettings, Visit } from "../../runner/attempt/job.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { lastWords } from "../../runner/sandbox/sandbox.js";
import { openShell, type ShellOptions } from "../../runner/sandbox/shell.js";
import type { Score } from "../../runner/task/outcome.js";
import type { Task } from "../../runner/task/task.js";
import type { Context } from "./context.js";

/** What an agent is told where no model can be asked, and no setting states it. */
export const ASSUMED_CONTEXT = 128_000;

export interface PlaybackPlan extends PlaybackOptions {
  readonly task: Task;
  readonly settings: Omit<AttemptSettings, "model" | "toolRefusal" | "trainAuxiliary">;
  /** Opens where the replay stops, ends or diverges. */
  readonly shell: Pick<ShellOptions, "input" | "output"> | undefined;
}

interface PlayedBack {
  readonly divergence: string | null;
  /** Null if it was stopped, or diverged. */
  readonly score: Score | null;
  readonly notes: readonly string[];
}

/** Watches the agent, and ends the attempt before its grading if it is only a part, or for a shell. */
class Visitor {
  divergence: string | null = null;
  sessionId = "";
  readonly stop = new AbortController();
  readonly cancel: AbortSignal;

  constructor(
    private readonly policy: Playback,
    private readonly store: SessionStore,
    private readonly shell: PlaybackPlan["shell"],
    cancel: AbortSignal,
  ) {
    this.cancel = AbortSignal.any([cancel, this.stop.signal]);
  }

  readonly visit = async ({ sandbox, env, prelude, isLastStep, agentEnded }: Visit): Promise<void> => {
    const { policy, shell, cancel } = this;
    const ended = await Promise.race([policy.stopped, agentEnded]);
    if (cancel.aborted) return;
    const early = divergenceAtEnd({ divergence: null, replayed: policy.replies, left: policy.repliesLeft });
    const isEarly = early && ended && isLastStep;
    this.divergence =
      this.store.replays.status(this.sessionId)?.divergence ??
      policy.divergence ??
      (isEarly ? `${early}; it ${ended.stopped ? "was stopped" : "ended"}: ${lastWords(ended)}` : null);
    if (this.divergence === null && (!policy.hasPlayed || (!shell && policy.repliesLeft === 0))) return;
    if (shell) {
      const where = this.divergence ? `where ${this.divergence}` : `after reply ${policy.replies}`;
      log.info(`A shell in the sandbox ${where}. Leave it with exit.`);
      await openShell(sandbox, { ...shell, env, prelude, stop: cancel });
    }
    this.stop.abort();
  };
}

export async function playBack(plan: PlaybackPlan, { cleanup, cancel }: Context): Promise<PlayedBack> {
  const folder = mkdtempSync(join(tmpdir(), "rollcage-replay-"));
  cleanup.own({ close: () => rmSync(folder, { recursive: true, force: true }) });
  const [policy, store, adminKey] = [new Playback(plan), cleanup.own(new SessionStore(folder, "write")), randomId()];
  const { url } = cleanup.own(await startGateway({ policy, store, adminKey, host: "127.0.0.1", port: 0 }));
  const visitor = new Visitor(policy, store, plan.shell, cancel);
  const control: AttemptControl = {
    gateway: cleanup.own(new GatewayClient(url, adminKey, cancel)),
    cancel: visitor.cancel,
    keepsRows: false,
    onReply: () => undefined,
    onSession(id) {
      visitor.sessionId = id;
    },
    loadReplay: (id) => loadRecording(store, store.session(id) as SessionRecord, plan.played, { shift: 0 }),
    async enter() {},
    async beforeReward() {},
  };
  const { sampling, limits, train_auxiliary: trainAuxiliary } = plan.whole.settings;
  const { context_length: contextLength, supports_tools: supportsTools, images: seesImages } = policy.info;
  const turns = limits.turns ?? plan.whole.turns.length;
  const score = await runAttempt({ task: plan.task, sampling, limits: { ...limits, turns }, metadata: {} }, control, {
    ...plan.settings,
    model: { contextLength, supportsTools, seesImages },
    toolRefusal: null,
    trainAuxiliary,
    visit: visitor.visit,
  });
  cancel.throwIfAborted();
  const divergence = visitor.divergence ?? (score.outcome === "diverged" ? score.detail : null);
  return { divergence, score: divergence || visitor.stop.signal.aborted ? null : score, notes: policy.notes };
}
