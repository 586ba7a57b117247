// Turns settings into a command's flags, and lays out their help.
import { type Command, Help, Option } from "commander";
import { defaultOf, flagOf, type Setting, type Settings } from "../../common/setting.js";

/** A help with more flags than this is grouped by topic, if they have topics. */
const MOST_UNGROUPED = 12;
/** A longer flag gets a line to itself, so that a few do not squeeze every description. */
const FLAG_WIDTH = 28;

export const helpLayout: Partial<Help> = {
  subcommandTerm: (command) => command.name(),
  formatItem(term, widest, description, help) {
    const width = Math.min(widest, FLAG_WIDTH);
    const item = (left: string): string => Help.prototype.formatItem.call(help, left, width, description, help);
    return term.length > width ? `  ${term}\n${item("")}` : item(term);
  },
};

function toOption(key: string, setting: Setting): Option {
  const { value, help, list } = setting;
  const fallback = defaultOf(setting);
  const shown = typeof fallback === "string" || typeof fallback === "number" ? ` (default: ${fallback})` : "";
  const option = new Option(value ? `${flagOf(key)} <${value}>` : flagOf(key), help + shown);
  return list ? option.argParser((item: string, earlier: string[] | undefined) => [...(earlier ?? []), item]) : option;
}

/** Gives a function that reads the flags by their settings' keys, once they are parsed. */
export function addFlags(command: Command, settings: Settings): () => Record<string, unknown> {
  const flags = Object.entries(settings).map(([key, setting]) => ({ key, setting, option: toOption(key, setting) }));
  if (flags.length > MOST_UNGROUPED && flags.some(({ setting }) => setting.topic)) {
    // Headings come in the order of their first flags.
    flags.sort((a, b) => Number(b.setting.essential ?? 0) - Number(a.setting.essential ?? 0));
    for (const { setting, option } of flags)
      option.helpGroup(`${setting.essential ? "Start with these" : setting.topic}:`);
    command.addHelpOption(new Option("-h, --help", "display help for command").helpGroup("Help:"));
  }
  for (const { key, option } of flags) {
    command.addOption(option);
    // The only way for a flag to turn off what a recipe has turned on.
    if (option.isBoolean()) command.addOption(new Option(flagOf(`no_${key}`)).hideHelp());
  }
  return () =>
    Object.fromEntries(flags.map(({ key, option }) => [key, command.getOptionValue(option.attributeName())]));
}
