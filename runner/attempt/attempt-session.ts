import {
  type Conversation,
  divergenceAtEnd,
  type ReplayStatus,
  type SessionHandle,
  type SessionStatus,
} from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { type AttemptResult, InfrastructureError, type Score } from "../task/outcome.js";
import type { AttemptControl, AttemptJob, AttemptSettings, LeasedControl } from "./job.js";
import type { TunnelOptions } from "./tunnel.js";

type Ending = Omit<AttemptResult, "agentResult" | "work" | "logs" | "stageMs">;

export type SessionRules = Pick<AttemptSettings, "agent" | "trainAuxiliary">;

/** An attempt's session on its gateway. */
export class AttemptSession {
  private handle: SessionHandle | undefined;
  private readonly replyIds = new Set<string>();
  private replay: ReplayStatus | undefined;
  private noted: Pick<SessionStatus, "warnings" | "calls"> = { warnings: [], calls: {} };

  constructor(
    private readonly job: AttemptJob,
    private readonly control: AttemptControl | LeasedControl,
  ) {}

  get id(): string {
    if ("sessionId" in this.control) return this.control.sessionId;
    if (!this.handle) throw new Error("the session is not open");
    return this.handle.session_id;
  }

  async open({ agent, trainAuxiliary }: SessionRules): Promise<void> {
    if ("sessionId" in this.control) return;
    const { sampling, limits, metadata, withConversations } = this.job;
    this.handle = await this.control.gateway.createSession({
      sampling,
      limits,
      metadata,
      call_rules: [...agent.callRules],
      train_auxiliary: trainAuxiliary,
      ...(withConversations && { with_conversations: true }),
    });
    this.control.onSession(this.id);
    await this.control.loadReplay(this.id);
  }

  forTunnel(): Pick<TunnelOptions, "gateway" | "sessionId" | "onReply"> {
    const onReply = (id: string): void => {
      this.replyIds.add(id);
      this.control.onReply(id);
    };
    return { gateway: this.control.gateway, sessionId: this.id, onReply };
  }

  /** Throws if the gateway's store has lost a reply that the agent got. */
  async status(): Promise<SessionStatus> {
    await this.control.gateway.confirmDelivered(this.id, this.replyIds);
    const status = await this.control.gateway.status(this.id);
    // Each step is a conversation of its own, and its grader reads none.
    const warnings = status.warnings.filter(({ code }) => !this.job.task.steps || code !== "side_call_assumed");
    this.noted = { warnings, calls: status.calls };
    this.replay = status.replay;
    return status;
  }

  /** Once the agent has ended for good, and the status has been read. */
  requireWholeReplay(): void {
    const divergence = this.replay && divergenceAtEnd(this.replay);
    if (divergence) throw new InfrastructureError("diverged", divergence);
  }

  conversation(): Promise<Conversation> {
    return this.control.gateway.conversation(this.id);
  }

  /** A reward that the gateway has not taken, with its rows, is no reward. */
  async rewardAndFinalize(score: Score): Promise<Ending> {
    const ending = (last: Score): Ending => ({ ...last, ...this.noted, rewardInfo: { ...last }, session: null });
    if (!this.handle || "sessionId" in this.control) return ending(score);
    const { gateway, keepsRows, beforeReward } = this.control;
    try {
      await beforeReward(score);
      await gateway.postReward(this.handle, { ...score });
      return { ...ending(score), session: await gateway.end(this.id, keepsRows) };
    } catch (error) {
      if (score.reward === null) return ending(score);
      return ending({ outcome: "gateway_failed", reward: null, detail: messageOf(error) });
    }
  }
}
