import { InputError, messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import type { Conversation, Message } from "../turn/types.js";
import type { Family } from "./families/family.js";
import { type Habits, learnHabits } from "./habits.js";
import { PADDING } from "./image-padding.js";
import { compileJinja, type Render } from "./jinja/jinja.js";
import { MARK, PROBE_TOOLS, said } from "./probes.js";
import type { ImageForm } from "./template-images.js";
import { forTemplate } from "./template-messages.js";
import type { TemplateSource } from "./template-source.js";
import { fullerTools } from "./template-tools.js";

interface Compiled {
  readonly jinja: Render;
  readonly habits: Habits;
}

function orNull<T>(make: () => T): T | null {
  try {
    return make();
  } catch {
    return null;
  }
}

/** The model's own Jinja chat template. `shield` is applied to every string that came from the agent. */
export class ChatTemplate {
  /** False when the template ignores the tool list, so the model never learns of it. */
  readonly rendersTools: boolean;
  private readonly chat: Compiled;
  private readonly toolUse: Compiled;

  constructor(
    readonly source: TemplateSource,
    private readonly family: Family,
    readonly shield: (text: string) => string,
    private readonly images?: ImageForm,
  ) {
    try {
      const chat = compileJinja(source.chat);
      this.chat = this.withHabits(chat, []);
      this.toolUse = this.withHabits(source.toolUse === source.chat ? chat : compileJinja(source.toolUse), PROBE_TOOLS);
      if (this.trial([said("user")], PROBE_TOOLS) === null)
        this.render({ messages: [said("user")], tools: [], templateArgs: {} }, new Date());
    } catch (error) {
      throw new InputError(`--model: its chat template cannot be used: ${messageOf(error)}`);
    }
    this.rendersTools = this.trial([said("user")], PROBE_TOOLS)?.includes(MARK.tool) ?? false;
  }

  /** The same template, which writes an image for each mark of one. */
  showing(images: ImageForm, shield = this.shield): ChatTemplate {
    return new ChatTemplate(this.source, this.family, shield, images);
  }

  /** Another template of the same model. Null if it cannot be used. */
  withText(chat: string): ChatTemplate | null {
    return orNull(() => new ChatTemplate({ ...this.source, chat, toolUse: chat }, this.family, this.shield));
  }

  /** The whole conversation, ending with the generation prompt. `now` is the date that the template may print. */
  render(conversation: Conversation, now: Date): string {
    const compiled = this.compiledFor(conversation.tools);
    try {
      return this.run(compiled, conversation, now);
    } catch (error) {
      for (const tools of conversation.tools.length > 0 ? fullerTools(conversation.tools) : []) {
        const text = orNull(() => this.run(compiled, { ...conversation, tools }, now));
        if (text !== null) return text;
      }
      throw new ApiError("invalid_request", `the model's chat template rejected the messages: ${messageOf(error)}`);
    }
  }

  /** Null if the template rejects these messages. It shows no calls but those that the template itself writes. */
  trial(messages: readonly Message[], tools: readonly unknown[] = []): string | null {
    const { jinja, habits } = this.compiledFor(tools);
    return this.attempt({ jinja, habits: { ...habits, showsCalls: true } }, messages, tools);
  }

  habitsWith(tools: readonly unknown[]): Habits {
    return this.compiledFor(tools).habits;
  }

  private compiledFor(tools: readonly unknown[]): Compiled {
    return tools.length > 0 ? this.toolUse : this.chat;
  }

  /** One template can have other habits with tools than without. */
  private withHabits(jinja: Render, tools: readonly unknown[]): Compiled {
    return { jinja, habits: learnHabits((messages, habits) => this.attempt({ jinja, habits }, messages, tools)) };
  }

  private attempt(compiled: Compiled, messages: readonly Message[], tools: readonly unknown[]): string | null {
    return orNull(() => this.run(compiled, { messages, tools, templateArgs: {} }, new Date(0)));
  }

  private run({ jinja, habits }: Compiled, { messages, tools, templateArgs }: Conversation, now: Date): string {
    const { source, family, shield, images } = this;
    const text = jinja({
      given: {
        documents: null,
        ...source.defaults,
        ...templateArgs,
        messages: forTemplate(messages, habits, { family, shield, images }),
        tools: tools.length > 0 ? tools : null,
      },
      shield,
      own: { add_generation_prompt: true, ...source.tokens },
      now,
    });
    return images?.padded ? text.replaceAll(images.padded, `${PADDING}$&${PADDING}`) : text;
  }
}
