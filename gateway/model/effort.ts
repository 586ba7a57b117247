// Turns an API's reasoning effort into the template arguments that bring it about.
import type { ModelCall } from "../turn/types.js";
import { said } from "./probes.js";
import type { ChatTemplate } from "./template.js";

const LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/** What templates call the level. */
const LEVEL_NAMES = ["reasoning_effort", "reasoning_strength"];
/** All that a template with no levels can be told. */
const SWITCH_NAMES = ["enable_thinking", "thinking"];

type Args = Record<string, unknown>;

interface Setting {
  /** Empty if the template does that anyway, so that such a call shares a row with one that names no effort. */
  readonly args: Args;
  /** What the agent does not get. */
  readonly shortfall?: string | undefined;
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

  const settingFor = (level: string, rank: number): Setting => {
    if (switchName && level === "none") return { args: ifChanging({ [switchName]: false }) };
    const on = switchName && { [switchName]: true };
    if (!levelName) return { args: ifChanging({ ...on }), shortfall: "the chat template has no levels of it" };
    // Of two that are equally near, the higher.
    const distance = (other: string): number => Math.abs(LEVELS.indexOf(other) - rank - 0.1);
    const nearest = LEVELS.toSorted((a, b) => distance(a) - distance(b)).find(
      (other) => (other !== "none" || level === "none") && promptWith({ ...on, [levelName]: other }) !== null,
    );
    const shortfall = nearest === level ? undefined : `the chat template refuses ${level}, and got ${nearest}`;
    return { args: ifChanging({ ...on, [levelName]: nearest }), shortfall };
  };
  return new Map(LEVELS.map((level, rank) => [level, settingFor(level, rank)]));
}

export class ReasoningEfforts {
  private settings: Map<string, Setting> | undefined;

  constructor(private readonly template: ChatTemplate) {}

  /** Comes before the call is placed, since another effort means another prompt. */
  applyTo(call: ModelCall): ModelCall {
    if (call.reasoningEffort === undefined) return call;
    const { args, shortfall } = this.settingFor(call.reasoningEffort, call.templateArgs);
    const warnings = shortfall ? [{ code: "ignored_field", detail: `reasoning effort: ${shortfall}` }] : [];
    return { ...call, templateArgs: { ...args, ...call.templateArgs }, warnings: [...call.warnings, ...warnings] };
  }

  private settingFor(effort: string, own: Readonly<Args>): Setting {
    // As with sampling, what the trainer has set outranks the agent's habit.
    const isSet = (name: string): boolean => name in this.template.source.defaults || name in own;
    if (LEVEL_NAMES.some(isSet) || SWITCH_NAMES.some(isSet))
      return { args: {}, shortfall: "the template's arguments set it" };
    this.settings ??= learnSettings(this.template);
    return this.settings.get(effort.toLowerCase()) ?? { args: {}, shortfall: `it is not one of ${LEVELS.join(", ")}` };
  }
}
