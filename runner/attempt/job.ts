// What an attempt is given.
import type { SessionSpec } from "../../common/api.js";
import type { CommandResult } from "../../sidecar/link/protocol.js";
import type { Agent, ModelInfo } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import type { Sandbox } from "../sandbox/sandbox.js";
import type { SessionSettings } from "../task/episodes.js";
import type { Score } from "../task/outcome.js";
import type { Stage } from "../task/stages.js";
import type { Task } from "../task/task.js";
import type { Toolbox } from "../tools/toolbox.js";
import type { SandboxSettings } from "./attempt-sandbox.js";

/** What to run. It is plain data, as the result is. */
export interface AttemptJob extends SessionSettings {
  readonly task: Task;
  readonly metadata: SessionSpec["metadata"];
}

/** An attempt's ties to whoever scheduled it. */
export interface AttemptControl {
  readonly gateway: GatewayClient;
  /** The runner keeps a copy of the rows, and so needs all of them. */
  readonly keepsRows: boolean;
  readonly cancel: AbortSignal;
  /** Waits for a place in a later stage. An attempt begins with its place in `setup`. */
  enter(stage: Stage): Promise<void>;
  onSession(sessionId: string): void;
  /** Gives the new session its recording, if the attempt is to replay one. */
  loadReplay(sessionId: string): Promise<void>;
  onReply(replyId: string): void;
  beforeReward(score: Score): Promise<void>;
}

/** The ties of one that is played under a lease. Its service has opened the session, and rewards and closes it. */
export interface LeasedControl extends Pick<AttemptControl, "gateway" | "cancel" | "enter" | "onReply"> {
  readonly sessionId: string;
}

/** A sandbox whose agent has just been started. */
export interface Visit {
  readonly sandbox: Sandbox;
  /** The variables that the agent was given, and the shell text that ran before it. */
  readonly env: Readonly<Record<string, string>>;
  readonly prelude: string;
  readonly isLastStep: boolean;
  readonly agentEnded: Promise<CommandResult>;
}

/** What all the attempts of a runner share. */
export interface AttemptSettings extends SandboxSettings {
  readonly agent: Agent;
  readonly model: Omit<ModelInfo, "maxTokens">;
  /** Set where the model cannot call tools: what ends the run if the agent offers some. */
  readonly toolRefusal: string | null;
  readonly toolbox: Toolbox;
  readonly trainAuxiliary: boolean;
  readonly agentTimeoutS: number;
  /** Until it resolves, the attempt goes no further than its agent's end. */
  readonly visit?: (visit: Visit) => Promise<void>;
}
