import { InputError, messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import type { Conversation, Message } from "../turn/types.js";
import type { Family } from "./families/family.js";
import { compileJinja, type Render } from "./jinja/jinja.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said } from "./probes.js";
import { forTemplate, type Habits } from "./template-messages.js";

export interface TemplateSource {
  readonly chat: string;
  /** Some models ship a second template for requests with tools. */
  readonly toolUse: string;
  /** `bos_token` and the like. */
  readonly tokens: Readonly<Record<string, string>>;
  /** Arguments for every call. A request's own win. */
  readonly defaults: Readonly<Record<string, unknown>>;
}

/** The model's own Jinja chat template. `shield` is applied to every string that came from the agent. */
export class ChatTemplate {
  /** False when the template ignores the tool list, so the model never learns of it. */
  readonly rendersTools: boolean;
  private readonly chat: Render;
  private readonly toolUse: Render;
  private habits: Habits = {
    argumentsAsText: false,
    wantsNullContent: false,
    showsResults: true,
    takesAllInOneReply: true,
    takesSystem: true,
    takesTwoUsers: true,
    takesUserAfterResult: true,
  };

  constructor(
    readonly source: TemplateSource,
    private readonly family: Family,
    private readonly shield: (text: string) => string,
  ) {
    try {
      this.chat = compileJinja(source.chat);
      this.toolUse = source.toolUse === source.chat ? this.chat : compileJinja(source.toolUse);
      if (this.trial([said("user")], PROBE_TOOLS) === null)
        this.render({ messages: [said("user")], tools: [], templateArgs: {} }, new Date());
    } catch (error) {
      throw new InputError(`--model: its chat template cannot be used: ${messageOf(error)}`);
    }
    this.rendersTools = this.trial([said("user")], PROBE_TOOLS)?.includes(MARK.tool) ?? false;
    this.learnHabits();
  }

  /** The whole conversation, ending with the generation prompt. `now` is the date that the template may print. */
  render({ messages, tools, templateArgs }: Conversation, now: Date): string {
    const offered = tools.length > 0;
    try {
      return (offered ? this.toolUse : this.chat)({
        given: {
          documents: null,
          ...this.source.defaults,
          ...templateArgs,
          messages: forTemplate(messages, this.family, this.habits),
          tools: offered ? tools : null,
        },
        shield: this.shield,
        own: { add_generation_prompt: true, ...this.source.tokens },
        now,
      });
    } catch (error) {
      throw new ApiError("invalid_request", `the model's chat template rejected the messages: ${messageOf(error)}`);
    }
  }

  /** Null if the template rejects these messages. */
  trial(messages: readonly Message[], tools: readonly unknown[] = []): string | null {
    try {
      return this.render({ messages, tools, templateArgs: {} }, new Date(0));
    } catch {
      return null;
    }
  }

  /** A habit counts only if a trial's mark is missing from the prompt without it, and there with it. */
  private learnHabits(): void {
    const [user, reply] = [said("user"), callingReply({ text: MARK.assistant })];
    const withResult = [user, reply, resultFor(reply)];
    const withAll = withResult.with(1, { ...reply, content: "Text.", reasoning: "Reasoning." });
    const trials: [Partial<Habits>, Message[], string][] = [
      [{ argumentsAsText: true }, withResult, MARK.assistant],
      [{ wantsNullContent: true }, withResult, MARK.assistant],
      [{ argumentsAsText: true, wantsNullContent: true }, withResult, MARK.assistant],
      [{ showsResults: false }, withResult, MARK.result],
      [{ takesAllInOneReply: false }, withAll, MARK.result],
      [{ takesTwoUsers: false }, [user, user], MARK.user],
      [{ takesSystem: false }, [said("system"), user], MARK.system],
      [{ takesUserAfterResult: false }, [...withResult, user], MARK.result],
    ];
    for (const [change, messages, mark] of trials) {
      const tools = messages.some(({ role }) => role === "tool") ? PROBE_TOOLS : [];
      const isShown = (): boolean => this.trial(messages, tools)?.includes(mark) ?? false;
      if (isShown()) continue;
      const before = this.habits;
      this.habits = { ...before, ...change };
      if (!isShown()) this.habits = before;
    }
  }
}
