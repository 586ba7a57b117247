import { z } from "zod";
import { orDefault } from "../../../common/json.js";
import { logOf } from "../../sandbox/sandbox.js";
import { filesSchema, protectSchema, scriptSchema, timeoutSchema } from "../../task/fields.js";
import { defineGrader, runInSandbox } from "../grader.js";
import { END_MARK } from "../guards/assertion-scripts.js";
import { endingOf } from "../guards/runner-endings.js";

const schema = z.strictObject({
  kind: z.literal("command"),
  command: scriptSchema,
  files: filesSchema("the work folder"),
  timeout_s: orDefault(timeoutSchema, 600),
  protect: protectSchema,
});

/** Writes the grader's files, and gives 1 if its command exits with 0, unless a test runner in it was cut short. */
export const commandGrader = defineGrader({
  order: 1,
  schema,
  mayGradeCommits: true,
  inSandbox: ({ command, files, protect }) => ({ command, files, protect }),
  async grade(spec, job) {
    const { command, files, problemIn } = endingOf(spec.command, job.task.files, spec.files);
    const ran = await runInSandbox({ ...spec, command, files }, job);
    if ("reward" in ran) return ran;
    const [verdict, log] = [`the grader exited with ${ran.exitCode}`, logOf(ran).replaceAll(END_MARK, "")];
    if (ran.exitCode !== 0) return { reward: 0, verdict, log };
    const problem = problemIn(logOf(ran));
    return problem ? { reward: 0, verdict: `${verdict}, but ${problem}`, log } : { reward: 1, verdict, log };
  },
});
