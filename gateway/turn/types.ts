// The gateway's vocabulary: the one message form that every dialect is lowered to, and the turn.
import type { CallLabel } from "../../common/api.js";
import type { Image, ImageSpan } from "./images.js";
import type { Refit, SampledTokens } from "./tokens.js";

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** JSON text, byte for byte as written. */
  readonly arguments: string;
  /** The id that the model wrote, in a family that has them. The agent gets `id`, which is unique in the session. */
  readonly modelId?: string;
  /** A hosted API's `extra_content`, such as a signature, which it wants back. */
  readonly extra?: unknown;
}

export interface AssistantMessage {
  readonly role: "assistant";
  /** Set when the message is known to be one particular reply of ours. */
  readonly id?: string | undefined;
  readonly content: string;
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
}

export type Message =
  | { readonly role: "system" | "user"; readonly content: string; readonly name?: string | undefined }
  | { readonly role: "tool"; readonly content: string; readonly toolCallId: string; readonly name?: string | undefined }
  | AssistantMessage;

export type ToolChoice = "auto" | "none" | "required" | { readonly name: string };

/** Everything that a chat template sees. */
export interface Conversation {
  readonly messages: readonly Message[];
  /** In the Chat Completions shape, which is the one that templates expect. */
  readonly tools: readonly unknown[];
  readonly templateArgs: Readonly<Record<string, unknown>>;
}

export interface Warning {
  readonly code: string;
  readonly detail: string;
}

/** Gives `digest(history, message)` for a call's message number `at`, perhaps from memory. */
export type DigestMemo = <M extends Message>(
  digest: (history: string, message: M) => string,
  history: string,
  message: M,
  at: number,
) => string;

/**
 * A conversation's own instance of a class, in which one step of a call leaves notes for the next call's. The step must
 * check that a note still holds, and give the same without one.
 */
export type Memory = <Notes>(kind: new () => Notes) => Notes;

/** A reply that is not a tool call must be JSON that fits this. */
export interface OutputFormat {
  /** A JSON Schema. JSON mode is `{type: "object"}`. */
  readonly schema: Readonly<Record<string, unknown>>;
  readonly name?: string | undefined;
  readonly description?: string | undefined;
  /** With these, the schema is their `enum`, and the reply is one of them with no quotes. */
  readonly choices?: readonly string[] | undefined;
}

export interface ModelCall extends Conversation {
  /** The name that the agent used. Every name means the policy. */
  readonly model: string;
  readonly label: CallLabel | null;
  readonly toolChoice: ToolChoice;
  /** The only tools that it may call. The prompt still lists them all, so that the row goes on. */
  readonly allowedTools?: readonly string[] | undefined;
  /** The agent takes one call from a reply at most. */
  readonly singleCall?: boolean | undefined;
  /** Responses tools that items of the input added, which a later call inherits. */
  readonly addedTools?: readonly unknown[] | undefined;
  /** Those that its messages mark, by digest. One that an earlier turn of the session showed may be left out. */
  readonly images?: ReadonlyMap<string, Image> | undefined;
  readonly stop: readonly string[];
  readonly outputFormat?: OutputFormat | undefined;
  /** The start of the reply's text, as the agent wrote it. It is not among the messages. */
  readonly prefill?: string | undefined;
  /** In the vendor's words, such as "low". */
  readonly reasoningEffort?: string | undefined;
  /** How much of the system message is the Responses API's `instructions`, which a later call does not inherit. */
  readonly instructionsLength: number;
  /** Text that was sent, and is kept out of the prompt. */
  readonly omitted: readonly string[];
  readonly maxTokens: number | null;
  /** The sampling values that the agent asked for. They are recorded and never used. */
  readonly askedSampling: Readonly<Record<string, unknown>>;
  readonly warnings: readonly Warning[];
  /** A digest of the agent's work folder, if a runner sent one. */
  readonly workState?: string | undefined;
  /**
   * Lets the template print the tools' JSON as it was sent, such as `1.0` for 1, and the order of keys. It reads the
   * whole body again, so it is called only when the tools are rendered.
   */
  keepJsonSpelling?(): void;
  readonly digestMemo?: DigestMemo | undefined;
  readonly memory?: Memory | undefined;
}

export type FinishReason = "stop" | "length";

export interface Reply extends AssistantMessage {
  readonly id: string;
  readonly finishReason: FinishReason;
  /** The call's, which `content` continues. */
  readonly prefill?: string | undefined;
  /** What that holds, if it is in the model's own format. The start of a call is neither. */
  readonly prefillAsRead?: Pick<AssistantMessage, "content" | "reasoning"> | undefined;
  /** The agent's stop sequence that ended it. It is in the sampled ids, and not in `content`. */
  readonly stopSequence: string | null;
  readonly endedInReasoning: boolean;
  readonly reasoningTokens: number;
  /** Set when its first answer did not fit the output format, and others were tried. */
  readonly refit?: Refit | undefined;
}

/** What is known of a reply before its first token. A retry that is given the same reply gets the same values. */
export interface ReplyStart {
  readonly id: string;
  readonly promptLength: number;
}

export interface TextDelta {
  readonly type: "text" | "reasoning";
  readonly text: string;
}

export type BranchReason =
  | "resampled"
  | "tools_changed"
  | "template_args_changed"
  | "new_conversation"
  | "handoff"
  | "compacted"
  | "reply_edited"
  | "reply_dropped"
  | "history_edited"
  | "template_rewrote_history"
  | "template_not_appendable";

export interface Branch {
  readonly reason: BranchReason;
  /** The first difference, in words. */
  readonly detail: string;
}

/** Digests that place a turn in its session's history. */
export interface TurnKeys {
  readonly tools: string;
  readonly templateArgs: string;
  /** A row shows a format once, and again when it changes. */
  readonly outputFormat?: string | undefined;
  readonly allowedTools?: string | undefined;
  /** The messages up to the first user message. They tell one conversation from another. */
  readonly opening: string;
  /** The messages that its conversation began with, less the instructions. Agents that work on one task share it. */
  readonly task?: string | undefined;
  /** The turn of another conversation that it carries on from, as after a handoff. */
  readonly follows?: number | undefined;
  /** It looks like a guardrail's call. */
  readonly isCheck?: true | undefined;
  /** The history after each message that this turn added. */
  readonly added: readonly string[];
  /** The whole history that the request held. */
  readonly history: string;
  /** That history with the reply echoed. */
  readonly echo: string;
  /** That history with the call's options. A retry has the same one. */
  readonly request: string;
}

/** What a turn's call asked for: the messages that it added and, for a root, its tools. Rows do not depend on it. */
export type CallRecord = Omit<ModelCall, "tools" | "templateArgs" | "warnings" | "label" | "images"> &
  Partial<Pick<ModelCall, "tools" | "templateArgs">> & {
    /** In a replay, what the agent sent, where that differs from what the model was shown. */
    readonly sent?: Pick<CallRecord, "messages" | "tools" | "templateArgs" | "instructionsLength">;
  };

/** Of a turn that was replayed. A resume trains it in place of the lost attempt, and a fork leaves it to its source. */
export type TurnOrigin = "resumed" | "inherited";

export interface Turn {
  /** Counts from 0 in its session, in the order stored. */
  readonly index: number;
  readonly parent: number | null;
  readonly keys: TurnKeys;
  readonly branch: Branch | null;
  readonly label: CallLabel | null;
  /** False for a side call, unless the session trains those. */
  readonly trainable: boolean;
  readonly offeredTools: boolean;
  /** The ids that this turn put after its parent's sampled ids. */
  readonly contextIds: Uint32Array;
  /** Set if its prompt has any: those among `contextIds`, and a digest of all that the engine was sent. */
  readonly images?: { readonly added: readonly ImageSpan[]; readonly sentDigest: string } | undefined;
  readonly sampled: SampledTokens;
  readonly promptLength: number;
  /** In tokens. A hosted API counts them without showing them. */
  readonly replyLength: number;
  readonly reply: Reply;
  /** Both come from the engine's client, not from the tree, so that `audit` has something independent to compare with. */
  readonly promptDigest: string;
  readonly sampleDigest: string;
  readonly origin?: TurnOrigin | undefined;
  /** Its session is a replay that diverged. Known only as it is read from the store. */
  readonly isVoid?: true | undefined;
  /** Its place among the session's deliveries, or null while the agent is not known to have the reply. */
  delivery: number | null;
}

/** Whether a row of its session must train it. */
export const isTrained = ({ delivery, trainable, origin, isVoid }: Turn): boolean =>
  delivery !== null && trainable && origin !== "inherited" && !isVoid;

/** Whether a replay must reach it, and a fork counts it. Auxiliary calls come and go with timing. */
export const countsAsReply = ({ delivery, label }: Turn): boolean => delivery !== null && label !== "auxiliary";
