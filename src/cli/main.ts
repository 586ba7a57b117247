#!/usr/bin/env node
import { readFileSync } from "node:fs";
import { Command, CommanderError, Option } from "commander";
import { lowerPriority } from "../../common/async.js";
import { InputError, messageOf } from "../../common/errors.js";
import { packageFile } from "../../common/files.js";
import { log } from "../../common/log.js";
import type { Setting, ValuesOf } from "../../common/setting.js";
import { flagOf } from "../../common/setting.js";
import { type CommandContext, processContext } from "../app/context.js";
import { COMMANDS } from "../settings/commands.js";
import { resolveConfig } from "../settings/resolve.js";

type Handler<Settings> = (config: ValuesOf<Settings>, context: CommandContext) => Promise<number>;

interface CommandSpec<Settings> {
  readonly name: string;
  readonly description: string;
  readonly example: string;
  readonly settings: Settings;
  /** Loaded on use, so that `export` and `--help` do not wait for a tokenizer. */
  load(): Promise<Handler<Settings>>;
}

function toOption(key: string, { schema, value, help, list }: Setting): Option {
  const fallback = schema.safeParse(undefined).data;
  const shown = typeof fallback === "string" || typeof fallback === "number" ? ` (default: ${fallback})` : "";
  const option = new Option(value ? `${flagOf(key)} <${value}>` : flagOf(key), help + shown);
  return list ? option.argParser((item: string, earlier: string[] | undefined) => [...(earlier ?? []), item]) : option;
}

const addExample = (command: Command, words: string): Command =>
  command.addHelpText("after", `\nExample:\n  rollcage ${words}`);

function addCommand<Settings extends Record<string, Setting>>(
  program: Command,
  context: CommandContext,
  spec: CommandSpec<Settings>,
): void {
  const command = program
    .command(spec.name)
    .description(spec.description)
    .argument("[CONFIG.yaml]", "a recipe that sets any of the flags");
  const options = Object.entries(spec.settings).map(([key, setting]) => ({ key, option: toOption(key, setting) }));
  for (const { key, option } of options) {
    command.addOption(option);
    // The only way for a flag to turn off what a recipe has turned on.
    if (option.isBoolean()) command.addOption(new Option(flagOf(`no_${key}`)).hideHelp());
  }
  addExample(command, `${spec.name} ${spec.example}`);
  command.action(async (recipe: string | undefined) => {
    const flags = Object.fromEntries(
      options.map(({ key, option }) => [key, command.getOptionValue(option.attributeName())]),
    );
    const config = await resolveConfig(spec.settings, recipe, flags);
    process.exitCode = await (await spec.load())(config, context);
  });
}

function addSidecarCommand(program: Command, context: CommandContext): void {
  const { agent, agent_source: source } = COMMANDS.sidecar;
  const example = "sidecar build mini-swe-agent";
  const sidecar = addExample(program.command("sidecar"), example).description("prepare what runs in a sandbox");
  addExample(sidecar.command("build"), example)
    .description("install a preset's agent into the cache, and print its folder")
    .argument("<PRESET>", agent.help)
    .addOption(toOption("agent_source", source))
    .action(async (preset: string, { agentSource }: { agentSource?: string }) => {
      const config = await resolveConfig(COMMANDS.sidecar, undefined, { agent: preset, agent_source: agentSource });
      process.exitCode = await (await import("../commands/sidecar.js")).buildSidecar(config, context);
    });
}

function buildProgram(context: CommandContext): Command {
  const { version, description } = JSON.parse(readFileSync(packageFile("package.json"), "utf8"));
  const program = new Command("rollcage").description(description).version(version).exitOverride();
  addExample(program, "run --tasks tasks.jsonl -n 4");
  addCommand(program, context, {
    name: "run",
    description: "run an agent on tasks in sandboxes, and record rewarded trajectories",
    example: "--tasks tasks.jsonl --agent builtin -n 8 --model Qwen/Qwen3-8B --engine http://127.0.0.1:8000",
    settings: COMMANDS.run,
    load: async () => (await import("../commands/run.js")).run,
  });
  addCommand(program, context, {
    name: "serve",
    description: "run the gateway and, given tasks or an agent, accept groups from a trainer",
    example: "--agent mini-swe-agent --model Qwen/Qwen3-8B --engine http://127.0.0.1:8000",
    settings: COMMANDS.serve,
    load: async () => (await import("../commands/serve.js")).serve,
  });
  addCommand(program, context, {
    name: "export",
    description: "write a store's episodes as JSON lines, Parquet, SFT messages or ATIF",
    example: "--store .rollcage --format parquet --min-reward 1 --out rows.parquet",
    settings: COMMANDS.export,
    async load() {
      lowerPriority();
      return (await import("../commands/export.js")).exportEpisodes;
    },
  });
  addCommand(program, context, {
    name: "audit",
    description: "prove that every exported trained token follows the prompt that the engine was sent",
    example: "--store .rollcage",
    settings: COMMANDS.audit,
    load: async () => (await import("../commands/audit.js")).audit,
  });
  addCommand(program, context, {
    name: "view",
    description: "serve a web page that shows a store's runs, episodes and tokens, live",
    example: "--store .rollcage --port 8410",
    settings: COMMANDS.view,
    load: async () => (await import("../commands/view.js")).view,
  });
  addCommand(program, context, {
    name: "report",
    description: "print a store's health figures, and what changed between its weight versions or runs",
    example: "--store .rollcage --before 170..179 --after 185",
    settings: COMMANDS.report,
    load: async () => (await import("../commands/report.js")).report,
  });
  addCommand(program, context, {
    name: "check",
    description:
      "test the model's set-up and one trial episode or, given only tasks, find the broken, trivial and flaky ones",
    example: "--agent claude-code --model Qwen/Qwen3-8B --engine http://127.0.0.1:8000",
    settings: COMMANDS.check,
    load: async () => (await import("../commands/check.js")).check,
  });
  addCommand(program, context, {
    name: "regrade",
    description: "grade stored episodes again, from their diffs and replies, with the tasks' present graders",
    example: "--tasks tasks.jsonl --store .rollcage --write",
    settings: COMMANDS.regrade,
    load: async () => (await import("../commands/regrade.js")).regrade,
  });
  addCommand(program, context, {
    name: "reap",
    description: "remove the sandboxes that a store's dead runner left, and no others",
    example: "--sandbox docker --store .rollcage",
    settings: COMMANDS.reap,
    load: async () => (await import("../commands/reap.js")).reap,
  });
  addCommand(program, context, {
    name: "prune",
    description: "delete old groups and sessions, and give their disk space back",
    example: "--store .rollcage --older-than 30d --delete",
    settings: COMMANDS.prune,
    load: async () => (await import("../commands/prune.js")).prune,
  });
  addSidecarCommand(program, context);
  return program;
}

function exitCodeFor(error: unknown, cancel: AbortSignal): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if (cancel.aborted) log.info("Interrupted.");
  else log.error(messageOf(error));
  return error instanceof InputError && !cancel.aborted ? 2 : 1;
}

const context = processContext();
// A closed terminal or pipe must not stop the clean-up.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);
try {
  await buildProgram(context).parseAsync();
} catch (error) {
  process.exitCode = exitCodeFor(error, context.cancel);
} finally {
  await context.cleanup.close((error) => log.error(`while closing: ${messageOf(error)}`));
}
