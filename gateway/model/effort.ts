// Turns an API's reasoning effort into the template arguments that bring it about.
import type { ModelCall, Warning } from "../turn/types.js";
import { MARK, said } from "./probes.js";
import type { ChatTemplate } from "./template.js";

const LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/** For a template that prints any word: those that models are trained on. */
const COMMON_LEVELS = ["low", "medium", "high"];
/** Reasoning at the template's own level. */
const AUTO = "auto";
/** What templates call the level. */
const LEVEL_NAMES = ["reasoning_effort", "reasoning_strength"];
/** All that a template with no levels can be told. */
const SWITCH_NAMES = ["enable_thinking", "thinking"];

type Args = Record<string, unknown>;

interface Setting {
  /** Empty if the template does that anyway, so that such a call shares a row with one that names no effort. */
  readonly args: Args;
  readonly warning?: Warning | undefined;
}

const unmet = (why: string): Warning => ({ code: "ignored_field", detail: `reasoning effort: ${why}` });
/** Some SDKs ask for this by default, unknown to their users. */
const SWITCHED_OFF: Warning = {
  code: "reasoning_switched_off",
  detail: "the agent asked for no reasoning; --template-args outranks it",
};

/** Given a word that it does not know, a template refuses it, prints it, or takes it for its default. */
function knownLevels(promptAt: (level: string) => string | null): string[] {
  const unknown = promptAt(MARK.reasoning);
  const taken = (unknown?.includes(MARK.reasoning) ? COMMON_LEVELS : LEVELS).filter(
    (level) => promptAt(level) !== null,
  );
  const asDefault = taken.filter((level) => promptAt(level) === unknown);
  const words = unknown?.toLowerCase().split(/\W+/) ?? [];
  const named = asDefault.filter((level) => words.includes(level));
  // A default that the prompt does not name could be any of them.
  return named.length === 0 ? taken : taken.filter((level) => named.includes(level) || !asDefault.includes(level));
}

function learnSettings(template: ChatTemplate): Map<string, Setting> {
  const promptWith = (templateArgs: Args): string | null => {
    try {
      return template.render({ messages: [said("user")], tools: [], templateArgs }, new Date(0));
    } catch {
      return null;
    }
  };
  const usual = promptWith({});
  const ifChanging = (args: Args): Args => (promptWith(args) === usual ? {} : args);
  const isRead = (name: string, values: readonly unknown[]): boolean =>
    values.some((value) => ![usual, null].includes(promptWith({ [name]: value })));
  const levelName = LEVEL_NAMES.find((name) => isRead(name, LEVELS));
  const switchName = SWITCH_NAMES.find((name) => isRead(name, [true, false]));

  const on = switchName ? { [switchName]: true } : {};
  const known = levelName ? knownLevels((level) => promptWith({ ...on, [levelName]: level })) : [];

  const off = (name: string, value: unknown): Setting => {
    const args = ifChanging({ [name]: value });
    return { args, warning: name in args ? SWITCHED_OFF : undefined };
  };
  const settingFor = (level: string): Setting => {
    if (level === "none" && switchName) return off(switchName, false);
    if (!levelName) return { args: ifChanging(on), warning: unmet("the chat template has no levels of it") };
    if (level === "none" && known.includes(level)) return off(levelName, level);
    // Of two that are equally near, the higher.
    const distance = (other: string): number => Math.abs(LEVELS.indexOf(other) - LEVELS.indexOf(level) - 0.1);
    const [nearest] = known.filter((other) => other !== "none").sort((a, b) => distance(a) - distance(b));
    const warning = nearest === level ? undefined : unmet(`the chat template has no ${level}, and got ${nearest}`);
    return { args: ifChanging({ ...on, [levelName]: nearest }), warning };
  };
  return new Map([[AUTO, { args: ifChanging(on) }], ...LEVELS.map((level) => [level, settingFor(level)] as const)]);
}

export class ReasoningEfforts {
  private settings: Map<string, Setting> | undefined;

  constructor(private readonly template: ChatTemplate) {}

  /** Comes before the call is placed, since another effort means another prompt. */
  applyTo(call: ModelCall): ModelCall {
    if (call.reasoningEffort === undefined) return call;
    const { args, warning } = this.settingFor(call.reasoningEffort, call.templateArgs);
    const warnings = warning ? [...call.warnings, warning] : call.warnings;
    return { ...call, templateArgs: { ...args, ...call.templateArgs }, warnings };
  }

  private settingFor(effort: string, own: Readonly<Args>): Setting {
    // As with sampling, what the trainer has set outranks the agent's habit.
    const isSet = (name: string): boolean => name in this.template.source.defaults || name in own;
    if (LEVEL_NAMES.some(isSet) || SWITCH_NAMES.some(isSet))
      return { args: {}, warning: unmet("the template's arguments set it") };
    this.settings ??= learnSettings(this.template);
    return (
      this.settings.get(effort.toLowerCase()) ?? { args: {}, warning: unmet(`it is not one of ${LEVELS.join(", ")}`) }
    );
  }
}
