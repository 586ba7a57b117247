import { z } from "zod";
import { listOf, numeric, setting, text } from "../../common/setting.js";
import { patternSchema } from "../../runner/graders/kinds/answer/patterns.js";
import { MATCH_RULES } from "../../runner/graders/kinds/answer.js";
import { columnsOf } from "../../runner/loaders/questions/mapping.js";

const template = text.refine((given) => columnsOf(given).length > 0, "must name a column, as in {{question}}");

export const TASK_SETTINGS = {
  tasks: setting(text.optional(), "PATH", "the tasks: a JSON, Parquet, YAML or CSV file, or a folder", {
    path: "always",
  }),
  exclude: setting(listOf(text), "FILE", "ids of tasks to leave out, as check --tasks writes them; can be repeated", {
    list: true,
    path: "always",
  }),
  prompt_column: setting(text.optional(), "COLUMN", "where a row has its question (default: question, or prompt)"),
  prompt_template: setting(template.optional(), "TEXT", "a prompt made of a row's columns, as in 'Solve: {{problem}}'"),
  answer_column: setting(text.optional(), "COLUMN", "where a row has its answer (default: answer)"),
  id_column: setting(text.optional(), "COLUMN", "where a question has its id (default: id, or a digest of its text)"),
  answer_match: setting(
    z.enum(MATCH_RULES).optional(),
    "RULE",
    `how a reply is compared with a row's answer: ${MATCH_RULES.join(", ")} (default: numeric)`,
  ),
  answer_extract: setting(
    patternSchema.optional(),
    "REGEX",
    "finds the answer in a reply, in place of the usual marks",
  ),
  answer_tolerance: setting(numeric(z.number().nonnegative()).optional(), "X", "how far off a numeric answer can be"),
  answer_ignore_case: setting(z.boolean().default(false), null, "compare answers without regard to case"),
};
