// The policy of a replay that has no model. The replayer answers the recorded calls, and this has all the others.
import type { GatewayInfo } from "../../common/api.js";
import { ApiError } from "../../common/http/errors.js";
import type { Policy, PreparedTurn, TurnRequest } from "../policy/policy.js";
import type { RecordedHead } from "../store/replays.js";
import { PromptTooLong } from "../tree/prompt.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { Provenance } from "../turn/tokens.js";
import type { Message, ModelCall, Turn } from "../turn/types.js";
import type { Recording } from "./recording.js";
import { canAnswer, compareAsked, divergedAt } from "./replayer.js";
import { StaleNames } from "./stale-names.js";

/** A reply that was given again, since its call was the recorded one. */
export interface PlayedTurn {
  /** From 1, as a fork counts. */
  readonly number: number;
  /** The call's text was another, in times, temporary names or the like. */
  readonly had_noise: boolean;
  /** The work folder's state was known then and now. */
  readonly files_compared: boolean;
  /** The reply's tool calls, or else its text. */
  readonly action: string;
}

export interface PlaybackOptions {
  /** All of the session. */
  readonly whole: Recording;
  /** The turns that the replayer was given. If they are not all, the call that follows them is left waiting. */
  readonly played: Recording;
  readonly contextLength: number;
  /** How many of the session's calls were refused for their length. The store does not say which. */
  readonly overflows: number;
  /** Its agent was not stopped, so it asked for no more than it got. */
  readonly endedByItself: boolean;
  onTurn(turn: PlayedTurn): void;
}

/** What a template can add to the text of the messages, in tokens. */
const TEMPLATE_ROOM = 1024;

const bytesOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value));

export class Playback implements Policy {
  readonly info: GatewayInfo;
  /** The calls that got no recorded answer, and did not end the replay. */
  private readonly improvised = { overflows: 0, counts: 0, sideCalls: 0 };
  private wasCutShort = false;
  /** How many have been given. */
  replies = 0;
  /** Set where the call that follows the played turns is not the recorded one. */
  divergence: string | undefined;
  /** Resolves once the played replies have been given, and the agent waits for a later one. */
  readonly stopped: Promise<void>;
  private stop = (): void => undefined;
  private readonly heads: Map<string, RecordedHead>;
  /** The replies that count, and that are not played. */
  private readonly later: RecordedHead[];
  private readonly toPlay: number;
  private readonly staleNames = new StaleNames([]);
  private isHolding = false;

  constructor(private readonly options: PlaybackOptions) {
    const { whole, played, contextLength } = options;
    this.stopped = new Promise((resolve) => {
      this.stop = resolve;
    });
    const all = whole.turns.map(({ head }) => head);
    this.heads = new Map(all.map((head) => [head.turn.reply.id, head]));
    this.toPlay = played.turns.filter(({ head }) => head.isRequired).length;
    this.later = all.filter(({ isRequired }) => isRequired).slice(this.toPlay);
    const { model, fingerprint, image_token: imageToken } = whole.settings;
    this.info = {
      ...{ model, fingerprint, context_length: contextLength },
      // No store has this. An agent that asks offers tools only to a model that can call them.
      supports_tools: all.some(({ turn }) => turn.offeredTools),
      ...(imageToken !== undefined && { images: true }),
    };
  }

  get hasPlayed(): boolean {
    return this.replies >= this.toPlay;
  }

  /** Of all the session's. */
  get repliesLeft(): number {
    return this.toPlay + this.later.length - this.replies;
  }

  /** What has made the replay less than the same session. */
  get notes(): string[] {
    const { overflows, counts, sideCalls } = this.improvised;
    return [
      overflows && `calls with no recorded reply that were refused as too long, as the episode had such: ${overflows}`,
      counts && `counts of tokens that were estimated: ${counts}`,
      sideCalls && `side calls with no recorded reply, which got an error: ${sideCalls}`,
      this.wasCutShort && "the agent was stopped where the recording ends",
    ].flatMap((note) => note || []);
  }

  provenance(): Provenance {
    const { settings } = this.options.whole;
    const { has_tokens, logprobs_mode, special_tokens, prefix_cache, template, routed_experts } = settings;
    const { image_token } = settings;
    return { has_tokens, logprobs_mode, special_tokens, prefix_cache, template, routed_experts, image_token };
  }

  /** What the chat template made of a reasoning effort shows in the recorded calls that asked for the same. */
  adapt(call: ModelCall): ModelCall {
    if (call.reasoningEffort === undefined) return call;
    const alike = [...this.heads.values()].filter((head) => head.call.reasoningEffort === call.reasoningEffort);
    let head = alike.find(({ turn }) => turn.label === call.label) ?? alike[0];
    while (head?.parentId) head = this.heads.get(head.parentId);
    return { ...call, templateArgs: { ...head?.call.templateArgs, ...call.templateArgs } };
  }

  replayed({ reply }: Turn, { call, placement }: Pick<TurnRequest, "call" | "placement">): void {
    const head = this.heads.get(reply.id);
    if (head) this.staleNames.add(compareAsked({ call, placement }, head, this.staleNames).staleNames);
    if (!head?.isRequired) return;
    const texts = (messages: readonly Message[]): string =>
      JSON.stringify(messages.map(({ content }) => content).sort());
    this.options.onTurn({
      number: ++this.replies,
      had_noise: texts(head.call.messages) !== texts(head.parentId === null ? call.messages : placement.added),
      files_compared: call.label === null && Boolean(head.call.workState && call.workState),
      action: reply.toolCalls.map((each) => `${each.name} ${each.arguments}`).join("; ") || reply.content,
    });
    if (this.isHolding && this.hasPlayed) this.stop();
  }

  async measure(request: TurnRequest): Promise<number> {
    if (!this.options.whole.settings.has_tokens)
      throw new ApiError("invalid_request", "tokens cannot be counted for a hosted API, whose tokenizer is not known");
    const same = this.sameAmong([...this.heads.values()], request);
    if (!same) this.improvised.counts++;
    return same?.turn.promptLength ?? this.lengthOf(request, this.tokensForByte);
  }

  async prepare(request: TurnRequest): Promise<PreparedTurn> {
    if (this.canHaveOverflowed(request)) {
      this.improvised.overflows++;
      throw new PromptTooLong(this.lengthOf(request, this.tokensForByte), this.info.context_length);
    }
    return { sample: (_, stream) => this.withhold(request, stream) };
  }

  /** The replayer lets a call through to here after its last turn, and before that a side call's or a sub-agent's. */
  private async withhold(request: TurnRequest, stream: ReplyStream): Promise<never> {
    const { label } = request.call;
    const isLater = this.sameAmong(this.later, request) !== undefined;
    if (label === "auxiliary" || (!this.hasPlayed && !isLater)) {
      this.improvised.sideCalls++;
      throw new ApiError("invalid_request", "the replay has no recorded reply for this call");
    }
    if (this.later.length === 0) {
      if (this.options.endedByItself && label !== "subagent")
        this.divergence ??= "the replay diverged at its end: the agent asked for a further reply";
      else this.wasCutShort = true;
      throw new ApiError("budget_exhausted", "the replay has given all of the recorded replies");
    }
    if (!isLater) {
      const nearest = this.later.find((head) => canAnswer(head, request));
      this.divergence ??= divergedAt(
        this.replies + 1,
        nearest && compareAsked(request, nearest, this.staleNames).difference,
      );
    }
    // From now on the gateway keeps the connection alive.
    stream.begin({ id: "withheld", promptLength: 0 });
    this.isHolding = true;
    if (this.hasPlayed) this.stop();
    return new Promise((_, reject) => stream.signal.addEventListener("abort", () => reject(stream.signal.reason)));
  }

  private sameAmong(heads: readonly RecordedHead[], request: TurnRequest): RecordedHead | undefined {
    return heads.find(
      (head) => canAnswer(head, request) && compareAsked(request, head, this.staleNames).difference === null,
    );
  }

  /** No token is shorter than a byte. Images have no such bound, and a hosted API's window is not known. */
  private canHaveOverflowed(request: TurnRequest): boolean {
    const { whole, overflows, contextLength } = this.options;
    if (this.improvised.overflows >= overflows || this.sameAmong(this.later, request)) return false;
    if (!whole.settings.has_tokens || request.call.images?.size) return true;
    return this.lengthOf(request, 1) + TEMPLATE_ROOM >= contextLength;
  }

  /** The parent's recorded ids, and the new text at this rate. */
  private lengthOf({ call, placement: { parent, added } }: TurnRequest, tokensForByte: number): number {
    const known = parent ? parent.promptLength + parent.replyLength : 0;
    return known + Math.ceil(bytesOf(parent ? [added] : [call.messages, call.tools]) * tokensForByte);
  }

  /** As in the first recorded prompt. */
  private get tokensForByte(): number {
    const [first] = this.heads.values();
    return first ? first.turn.promptLength / bytesOf([first.call.messages, first.call.tools]) : 1;
  }
}
