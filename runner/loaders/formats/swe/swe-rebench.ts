// SWE-rebench's rows say how their tests are run. Its first version follows SWE-bench's harness, and V2 has its own.
import { z } from "zod";
import { patchSchema } from "../../../graders/kinds/tests/patch.js";
import { stored } from "../../../task/stored.js";
import type { TaskFormat } from "../../format.js";
import {
  ACTIVATE_CONDA,
  CHECKOUT,
  commandsSchema,
  imageIn,
  lines,
  offlineInstall,
  parserSchema,
  patchRowSchema,
  patchTask,
  promptOf,
  publishedImage,
  refuse,
  swebenchTolerance,
  testFilesIn,
  textSchema,
  words,
} from "./row.js";

const configSchema = z.object({
  test_cmd: commandsSchema.refine((commands) => commands.length > 0, "must not be empty"),
  log_parser: parserSchema.refine((parser) => parser !== null, "must not be empty"),
  install: commandsSchema,
  eval_commands: commandsSchema,
  base_image_name: textSchema,
});
type Config = z.output<typeof configSchema>;

const rowSchema = patchRowSchema.extend({
  repo: textSchema,
  test_patch: patchSchema.refine((patch) => patch !== null, "must not be empty"),
  language: textSchema,
  interface: textSchema,
});
type Row = z.output<typeof rowSchema>;
const nestedSchema = rowSchema.extend({ install_config: stored(configSchema) });

const taskOf = (row: Row, config: Config, workdir: string, own: object, grader: object): object =>
  patchTask(row, workdir, own, { parser: config.log_parser, test_patch: row.test_patch, ...grader });

function firstVersion(row: Row, config: Config): object {
  const install = config.install.join("\n");
  const image = imageIn(row) ?? publishedImage("swerebench", row.instance_id);
  const grader = {
    prepare: lines(ACTIVATE_CONDA, ...config.eval_commands, offlineInstall(install), install),
    command: `${config.test_cmd.join("\n")} ${words(...testFilesIn(row.test_patch))}`,
    tolerate: swebenchTolerance(row.test_patch),
  };
  return taskOf(row, config, CHECKOUT, { image, activate: ACTIVATE_CONDA }, grader);
}

/** Its install ran when the image was built. */
function secondVersion(row: Row, config: Config): object {
  const workdir = `/${row.repo?.match(/^[^/]+\/((?!\.+$)[\w.-]+)$/)?.[1] ?? refuse(["repo"], "must be owner/name")}`;
  const names = row.interface && `The tests rely on this interface:\n\n${row.interface.trim()}`;
  const own = {
    image: imageIn(row) ?? refuse(["image_name"], "is missing"),
    ...(names && { prompt: `${promptOf(row.problem_statement, workdir)}\n\n${names}` }),
  };
  return taskOf(row, config, workdir, own, { command: config.test_cmd.join("\n") });
}

export const sweRebench = {
  order: 4,
  recognises: (row) => "instance_id" in row && Boolean(row.install_config),
  convert(value) {
    const { install_config: config, ...row } = nestedSchema.parse(value);
    return ((row.language ?? config.base_image_name) ? secondVersion : firstVersion)(row, config);
  },
} satisfies TaskFormat;

/** uni-agent lifts the fields of `install_config` into the row. */
export const flatRebench = (value: unknown): object => firstVersion(rowSchema.parse(value), configSchema.parse(value));
export const flatRebenchV2 = (value: unknown): object =>
  secondVersion(rowSchema.parse(value), configSchema.parse(value));
