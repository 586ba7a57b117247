// The manual's page of commands and flags. `npm run schema` writes it to docs/flags.md.
import type { Command } from "commander";
import { defaultOf, flagOf, type Setting, type Settings } from "../../common/setting.js";
import { plainContext } from "../app/context.js";
import { ALL_SETTINGS, COMMANDS } from "../settings/commands.js";
import { buildProgram } from "./commands.js";

type Entry = [key: string, setting: Setting];

const OPENING = `# Commands and flags

<!-- \`npm run schema\` writes this page from src/settings. Change the help texts there. -->

This page lists every command and flag. Each flag is also a key of [a recipe](running.md#recipes), where one that can be
repeated takes a list. A flag with no value is a switch, which \`--no-\` turns off. \`rollcage COMMAND --help\` prints the same
texts, with an example.`;

/** A default that no one value can stand for is described at the end of the help. */
const DESCRIBED_DEFAULT = / \(default: (.*)\)$/;
const CODE_OR_FLAG = /(`[^`]*`|(?<![\w-])(?:--[a-z][a-z\d-]*|-n\b))/;

/** Help is plain text, apart from its backticks. */
const markdown = (text: string): string =>
  text
    .split(CODE_OR_FLAG)
    .map((part, at) => (at % 2 === 0 ? part.replace(/[\\*<[]/g, "\\$&") : `\`${part.replaceAll("`", "")}\``))
    .join("");

const sentence = (text: string): string => `${markdown(text.charAt(0).toUpperCase() + text.slice(1))}.`;
const linkTo = (heading: string, text = heading): string =>
  `[${text}](#${heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-")})`;

function defaultCell(setting: Setting): string {
  const value = defaultOf(setting);
  if (typeof value === "boolean") return value ? "on" : "off";
  return value === undefined ? markdown(DESCRIBED_DEFAULT.exec(setting.help)?.[1] ?? "") : `\`${value}\``;
}

function rowOf([key, setting]: Entry): string {
  const flag = setting.value ? `${flagOf(key)} ${setting.value}` : flagOf(key);
  const meaning = sentence(setting.help.replace(DESCRIBED_DEFAULT, ""));
  const cells = [`\`${flag}\``, `\`${key}\``, defaultCell(setting), meaning];
  return `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
}

const tableOf = (entries: Entry[]): string =>
  ["| Flag | Recipe key | Default | Meaning |", "| --- | --- | --- | --- |", ...entries.map(rowOf)].join("\n");

function byTopic(entries: Entry[]): Map<string, Entry[]> {
  const topics = new Set(entries.flatMap(([, { topic }]) => topic ?? []));
  return new Map([...topics].map((topic) => [topic, entries.filter(([, setting]) => setting.topic === topic)]));
}

const TOPICS = byTopic(Object.entries(ALL_SETTINGS));

/** Whether a topic's table has this flag just as the command takes it. */
const isInTopic = (entry: Entry): boolean =>
  TOPICS.get(entry[1].topic ?? "")?.some((listed) => rowOf(listed) === rowOf(entry)) ?? false;

function topicLine([topic, taken]: [string, Entry[]]): string {
  const only = taken.map(([key]) => `\`${flagOf(key)}\``).join(", ");
  return `- ${linkTo(topic)}${taken.length === TOPICS.get(topic)?.length ? "" : `: only ${only}`}`;
}

function sectionOf(name: string, command: Command, settings: Settings): string[] {
  // A setting can be an argument instead, as the preset of `sidecar build` is.
  const flags = Object.entries(settings).filter(([key]) =>
    command.options.some((option) => (option.long ?? option.short) === flagOf(key)),
  );
  const own = flags.filter((entry) => !isInTopic(entry));
  const topics = [...byTopic(flags.filter(isInTopic))];
  return [
    `### ${name}`,
    sentence(command.description()),
    `\`\`\`\n${name} ${command.usage()}\n\`\`\``,
    command.registeredArguments.map((each) => `- \`${each.name()}\`: ${markdown(each.description)}.`).join("\n"),
    own.length > 0 ? tableOf(own) : "",
    topics.length > 0 ? `It takes the flags of these topics:\n\n${topics.map(topicLine).join("\n")}` : "",
  ];
}

export function flagReference(): string {
  const commands = buildProgram(plainContext()).commands.flatMap((top) => {
    const settings: Settings = COMMANDS[top.name() as keyof typeof COMMANDS];
    const name = `rollcage ${top.name()}`;
    return top.commands.length === 0
      ? { name, command: top, settings }
      : top.commands.map((command) => ({ name: `${name} ${command.name()}`, command, settings }));
  });
  const blocks = [
    OPENING,
    "## Commands",
    commands.map(({ name }) => linkTo(name, `\`${name.replace("rollcage ", "")}\``)).join(" · "),
    ...commands.flatMap(({ name, command, settings }) => sectionOf(name, command, settings)),
    "## Flags by topic",
    ...[...TOPICS].flatMap(([topic, entries]) => [`### ${topic}`, tableOf(entries)]),
  ];
  return `${blocks.filter((block) => block !== "").join("\n\n")}\n`;
}
