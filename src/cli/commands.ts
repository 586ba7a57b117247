// The list of commands. Each is loaded on use, so that `export` and `--help` do not wait for a tokenizer.
import { Command } from "commander";
import { readPackage } from "../../common/files.js";
import { log } from "../../common/log.js";
import type { Context } from "../app/context.js";
import type { ReplayParts } from "../commands/replay.js";
import { COMMANDS, type Config } from "../settings/commands.js";
import { resolveConfig } from "../settings/resolve.js";
import { addFlags, helpLayout } from "./flags.js";
import * as print from "./results.js";
import { untilEndOfInput } from "./signals.js";
import { printText, useJsonLog } from "./terminal.js";

interface CommandSpec<Name extends keyof typeof COMMANDS, Module> {
  readonly description: string;
  /** Its flags. A new line continues the shell's command. */
  readonly example: string;
  load(): Promise<Module>;
  /** Runs the command and prints its result. A number is the exit code. */
  action(module: Module, config: Config<Name>): Promise<number> | Promise<void>;
}

const ON_AN_ENGINE = "\n--model Qwen/Qwen3-8B --engine http://127.0.0.1:8000";

const addExample = (command: Command, words: string): Command =>
  command.addHelpText("after", `\nExample:\n  rollcage ${words.replaceAll("\n", " \\\n    ")}`);

export function buildProgram(context: Context): Command {
  const { version, description } = readPackage();
  const program = new Command("rollcage").description(description).version(version);
  addExample(program.configureHelp(helpLayout).exitOverride(), "run --tasks tasks.jsonl -n 4");

  /** `id` is the name and the help of an argument that comes before the recipe. */
  function declare(name: keyof typeof COMMANDS, spec: { description: string; example: string; id?: [string, string] }) {
    const command = addExample(program.command(name), `${name} ${spec.example}`).description(spec.description);
    if (spec.id) command.argument(...spec.id);
    command.argument("[CONFIG.yaml]", "a recipe that sets any of the flags");
    return { command, readFlags: addFlags(command, COMMANDS[name]) };
  }

  function add<Name extends keyof typeof COMMANDS, Module>(name: Name, spec: CommandSpec<Name, Module>): void {
    const { command, readFlags } = declare(name, spec);
    command.action(async (recipe: string | undefined) => {
      const config = await resolveConfig(COMMANDS[name], recipe, readFlags());
      if ("log_format" in config && config.log_format === "json") useJsonLog();
      process.exitCode = (await spec.action(await spec.load(), config)) ?? 0;
    });
  }

  add("run", {
    description: "run an agent on tasks in sandboxes, and record rewarded trajectories",
    example: `--tasks tasks.jsonl --agent builtin -n 8${ON_AN_ENGINE}`,
    load: () => import("../commands/run.js"),
    action: async ({ run }, config) => print.run(await run(config, context), config, context),
  });
  add("serve", {
    description: "run the gateway and, given tasks or an agent, accept groups from a trainer",
    example: `--agent mini-swe-agent${ON_AN_ENGINE}`,
    load: () => import("../commands/serve.js"),
    action: ({ serve }, config) =>
      serve(config, config.until_eof ? untilEndOfInput(context) : context, (url) => print.serving(url, config)),
  });
  add("runner", {
    description: "take attempts from a `serve --remote-runners`, and run their sandboxes",
    example: "recipe.yaml --service http://127.0.0.1:8400 --concurrency 64",
    load: () => import("../commands/runner.js"),
    action: ({ runner }, config) => runner(config, context),
  });
  add("export", {
    description: "write a store's episodes as JSON lines, Parquet, SFT messages or ATIF",
    example: "--store .rollcage --format parquet --min-reward 1\n--out rows.parquet",
    load: () => import("../commands/export.js"),
    action: ({ exportEpisodes }, config) => exportEpisodes(config, context),
  });
  add("audit", {
    description: "prove that every exported trained token follows the prompt that the engine was sent",
    example: "--store .rollcage",
    load: () => import("../commands/audit.js"),
    action: async ({ audit }, config) => print.audit(await audit(config, context, printText)),
  });
  add("view", {
    description: "serve a web page that shows a store's runs, episodes and tokens, live",
    example: "--store .rollcage --port 8410",
    load: () => import("../commands/view.js"),
    action: ({ view }, config) => view(config, context),
  });
  add("report", {
    description: "print a store's health figures, and what changed between its weight versions or runs",
    example: "--store .rollcage --before 170..179 --after 185",
    load: () => import("../commands/report.js"),
    action: ({ readReport }, config) => print.report(readReport(config), config),
  });
  add("check", {
    description:
      "test the model's set-up and one trial episode or, given only tasks, find the broken, trivial and flaky ones",
    example: `--agent claude-code${ON_AN_ENGINE}`,
    load: () => import("../commands/check.js"),
    action: async ({ check }, config) => print.check(await check(config, context, print.findings), config),
  });
  add("shell", {
    description: "open a shell in a task's sandbox after its setup, as the agent would find it",
    example: "--tasks tasks.jsonl --task fix-add",
    load: () => import("../commands/shell.js"),
    action: ({ shell }, config) => shell(config, { input: process.stdin, output: process.stdout }, context),
  });
  add("regrade", {
    description: "grade stored episodes again, from their diffs and replies, with the tasks' present graders",
    example: "--tasks tasks.jsonl --store .rollcage --write",
    load: () => import("../commands/regrade.js"),
    action: async ({ regrade }, config) => print.regrade(await regrade(config, context), config),
  });
  add("prepare", {
    description: "fetch a run's model, agent and optional packages ahead, for a machine with no network",
    example: `--agent mini-swe-agent${ON_AN_ENGINE}`,
    load: () => import("../commands/prepare.js"),
    action: async ({ prepare }, config) => printText(`The cache is ready, in ${await prepare(config, context)}`),
  });
  add("reap", {
    description: "remove the sandboxes that a store's dead runner left, and no others",
    example: "--sandbox docker --store .rollcage",
    load: () => import("../commands/reap.js"),
    action: async ({ reap }, config) => printText(`Removed ${await reap(config, context)} sandboxes.`),
  });
  add("prune", {
    description: "delete old groups and sessions, and give their disk space back",
    example: "--store .rollcage --older-than 30d --delete",
    load: () => import("../commands/prune.js"),
    action: async ({ prune }, config) => print.prune(await prune(config, context), config),
  });

  const { command: showCommand, readFlags: showFlags } = declare("show", {
    description:
      "print why an episode ended as it did, and then its transcript, diff and logs. With no id, list episodes",
    example: "EPISODE_ID --store .rollcage",
    id: ["[EPISODE_ID]", "an episode's or a session's id, or enough of its start"],
  });
  showCommand.action(async (first: string | undefined, second: string | undefined) => {
    const [id, recipe] = second === undefined && /\.ya?ml$/i.test(first ?? "") ? [undefined, first] : [first, second];
    const config = await resolveConfig(COMMANDS.show, recipe, showFlags());
    const { listEpisodes, showEpisode } = await import("../commands/show.js");
    if (id === undefined) print.episodes(listEpisodes(config, context), config);
    else print.episode(showEpisode(id, config, context), config);
  });

  const { command: replayCommand, readFlags: replayFlags } = declare("replay", {
    description:
      "play a stored episode again with no model, and say whether it matches. Its run's settings are the defaults",
    example: "EPISODE_ID --tasks tasks.jsonl --turn 12 --shell",
    id: ["<EPISODE_ID>", "as show lists it, or enough of its start"],
  });
  replayCommand.action(async (episodeId: string, recipe: string | undefined) => {
    const { replay } = await import("../commands/replay.js");
    const parts: ReplayParts = {
      configWith: (stored) => resolveConfig(COMMANDS.replay, recipe, replayFlags(), stored),
      onTurn: print.playedTurn,
      shell: { input: process.stdin, output: process.stdout },
    };
    process.exitCode = print.replay(await replay(episodeId, parts, context));
  });

  const example = "sidecar build mini-swe-agent";
  const { agent, ...flags } = COMMANDS.sidecar;
  const sidecar = addExample(program.command("sidecar"), example).description("prepare what runs in a sandbox");
  const build = addExample(sidecar.command("build"), example)
    .description("install a preset's agent into the cache, and print its folder")
    .argument("<PRESET>", agent.help);
  const readFlags = addFlags(build, flags);
  build.action(async (preset: string) => {
    const config = await resolveConfig(COMMANDS.sidecar, undefined, { ...readFlags(), agent: preset });
    const { buildAgent } = await import("../app/agent.js");
    const { needs } = await buildAgent(config, context.cancel);
    if (needs) console.log(needs.folder);
    else log.info("The built-in agent is part of the sidecar, so there is nothing to build.");
  });
  return program;
}
