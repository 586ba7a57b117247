// Finds what a template writes between one reply and the next, by rendering the new messages after a stand-in reply.
import { imageDigests, imageMark } from "../turn/images.js";
import type { AssistantMessage, Conversation, Message } from "../turn/types.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said, TEXT_REPLY } from "./probes.js";
import type { ChatTemplate } from "./template.js";

/** The whole request's system message, tools and arguments, with only the messages that follow the reply. */
export interface Following extends Conversation {
  readonly system: Message | undefined;
  /** The messages before the reply, which few templates need. */
  readonly earlier?: () => readonly Message[];
  /** As in `ModelCall`, for a template that shows the tools again. */
  keepJsonSpelling?(): void;
}

/** The text after the last mark, or null if it is missing. */
export function after(text: string | null, mark: string): string | null {
  const at = text?.lastIndexOf(mark) ?? -1;
  return at < 0 ? null : (text?.slice(at + mark.length) ?? null);
}

/** Where the first of these tokens stands. */
export function firstOf(text: string, tokens: readonly string[]): number | undefined {
  const places = tokens.map((token) => text.indexOf(token)).filter((at) => at >= 0);
  return places.length > 0 ? Math.min(...places) : undefined;
}

const marksIn = (messages: readonly Message[]): string => imageDigests(messages).map(imageMark).join("");

export class Seams {
  /** False for a template that numbers its turns, or the like, so that a stand-in history would give the wrong text. */
  private readonly isUniform: { readonly text: boolean; readonly calls: boolean };
  /** What stands between a reply's text and its stop token, such as a token that closes the text. */
  private readonly closing: string;
  /** By a session's date. */
  private readonly openings = new WeakMap<Date, string[]>();

  constructor(
    private readonly template: ChatTemplate,
    private readonly stopTokens: readonly string[],
  ) {
    const isSameTwice = (reply: Message, answer: Message, tools: readonly unknown[]): boolean =>
      [[], [said("system")]].every((opening) => {
        const seamAfter = (...history: Message[]): string | null =>
          after(template.trial([...opening, said("user"), ...history], tools), MARK.assistant);
        return seamAfter(reply, answer) === seamAfter(reply, answer, reply, answer);
      });
    const call = callingReply({ text: MARK.assistant });
    const text = isSameTwice(TEXT_REPLY, said("user"), []);
    this.isUniform = {
      text,
      calls: template.habitsWith(PROBE_TOOLS).showsCalls ? isSameTwice(call, resultFor(call), PROBE_TOOLS) : text,
    };
    const [between = ""] =
      after(template.trial([said("user"), TEXT_REPLY, said("user")]), MARK.assistant)?.split(MARK.user) ?? [];
    this.closing = between.slice(0, firstOf(between, stopTokens) ?? 0);
  }

  /**
   * The end of the reply's turn, the following messages and the generation prompt. Null when the template cannot be
   * extended: it hides earlier replies, or changes what it wrote before them. `ended` says that the model sampled a stop
   * token, and so wrote all that comes before one.
   */
  afterReply({ toolCalls }: AssistantMessage, following: Following, now: Date, ended = false): string | null {
    const isUniform = toolCalls.length > 0 ? this.isUniform.calls : this.isUniform.text;
    const afterStandIn = (reply: AssistantMessage): string | null | undefined => {
      const rest = this.afterStandIn(reply, following, now);
      return isUniform || typeof rest !== "string" ? rest : this.afterRealHistory(reply, following, now);
    };
    if (toolCalls.length > 0) {
      // Results can be headed by their calls' names and ids.
      const shown = this.template.habitsWith(following.tools).takesParallelCalls ? toolCalls : toolCalls.slice(0, 1);
      const standIns = shown.map((call) => ({ ...call, arguments: JSON.stringify({ text: MARK.assistant }) }));
      const rest = afterStandIn({ ...TEXT_REPLY, content: "", toolCalls: standIns });
      // The model wrote the rest of the call itself.
      const turnEnd = firstOf(rest ?? "", this.stopTokens);
      if (rest === null || (rest && turnEnd !== undefined)) return rest?.slice(turnEnd) ?? null;
    }
    const rest = afterStandIn(TEXT_REPLY) ?? null;
    return ended && rest?.startsWith(this.closing) ? rest.slice(this.closing.length) : rest;
  }

  /** Undefined if the template does not show the stand-in, and null if it rewrites what came before. */
  private afterStandIn(reply: AssistantMessage, following: Following, now: Date): string | null | undefined {
    const render = (system: Message | undefined, tools: readonly unknown[], rest: Message[], marks = ""): string => {
      const user: Message = { role: "user", content: marks + MARK.user };
      return this.template.render({ ...following, tools, messages: [...(system ? [system] : []), user, ...rest] }, now);
    };
    // The real system message and tools are long, and most templates show them only at the start.
    const [system, tools] = [following.system && said("system"), following.tools.length > 0 ? PROBE_TOOLS : []];
    const extended = render(system, tools, [reply, ...following.messages]);
    const rest = after(extended, MARK.assistant);
    if (rest === null) return undefined;

    const opening = this.opening(following, now, () => render(system, tools, []).split(MARK.user)[0] ?? "");
    if (!extended.startsWith(opening + MARK.user)) return null;
    // A template may number the images, so new ones need the earlier ones before them.
    const marks = marksIn(following.messages) && marksIn(following.earlier?.() ?? []);
    if (!marks && !rest.includes(MARK.system) && !rest.includes(MARK.tool) && !rest.includes(MARK.user)) return rest;
    following.keepJsonSpelling?.();
    const whole = render(following.system, following.tools, [reply, ...following.messages], marks);
    const real = after(whole, MARK.assistant);
    return real?.includes(MARK.user) ? null : real;
  }

  /** Takes as long as a whole rendering. Null if the template changes what it wrote before the reply. */
  private afterRealHistory(reply: AssistantMessage, following: Following, now: Date): string | null {
    const earlier = following.earlier?.() ?? [said("user")];
    const last = earlier.at(-1);
    if (!last) return null;
    following.keepJsonSpelling?.();
    const render = (...rest: Message[]): string =>
      this.template.render(
        { ...following, messages: [...earlier.with(-1, { ...last, content: marksIn([last]) + MARK.other }), ...rest] },
        now,
      );
    const [kept = ""] = render().split(MARK.other);
    const extended = render(reply, ...following.messages);
    return extended.startsWith(kept + MARK.other) ? after(extended, MARK.assistant) : null;
  }

  /** What stands before the first user's text. With no template arguments, it is the same in each call of a kind. */
  private opening({ system, tools, templateArgs }: Following, now: Date, render: () => string): string {
    if (Object.keys(templateArgs).length > 0) return render();
    const known = this.openings.get(now) ?? [];
    this.openings.set(now, known);
    const kind = Number(system !== undefined) + 2 * Number(tools.length > 0);
    known[kind] ??= render();
    return known[kind];
  }
}
