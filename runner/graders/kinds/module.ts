import { z } from "zod";
import { describeIssues } from "../../../common/errors.js";
import { orDefault } from "../../../common/json.js";
import { started } from "../../sandbox/sandbox.js";
import { filesSchema, protectSchema, scriptSchema, timeoutSchema } from "../../task/fields.js";
import { defineGrader, type GradingJob, runInSandbox } from "../grader.js";
import { dataSchema, gradeFrom, verifierInputOf } from "../verifier-io.js";
import { notGiven, verifierNameSchema } from "../verifiers.js";
import { callModule, type Ran } from "./module/parent.js";

const schema = z.strictObject({
  kind: z.literal("module"),
  name: verifierNameSchema,
  data: dataSchema,
  files: filesSchema("the work folder"),
  protect: protectSchema,
  timeout_s: orDefault(timeoutSchema, 300),
});

const requestSchema = z.strictObject({
  command: scriptSchema,
  stdin: z.string().optional(),
  timeout_s: timeoutSchema.optional(),
});

async function runFor({ sandbox, cancel }: GradingJob, defaultTimeoutS: number, request: unknown): Promise<Ran> {
  const parsed = requestSchema.safeParse(request);
  if (!parsed.success) throw new Error(`the module's call of run: ${describeIssues(parsed.error)}`);
  const { command, stdin, timeout_s: timeoutS = defaultTimeoutS } = parsed.data;
  const result = await sandbox.run(command, { stdin, timeoutS, stop: cancel, asInit: true });
  const { exitCode, stopped, stdout, stderr } = started(result);
  return { exit_code: stopped ? null : exitCode, timed_out: stopped, stdout, stderr };
}

/** Calls the user's function on the host. It can run commands in the sandbox. */
export const moduleGrader = defineGrader({
  order: 6,
  schema,
  usesService: true,
  inSandbox: ({ files, protect }) => ({ files, protect }),
  check: ({ name }, { modules }) => (modules.has(name) ? null : notGiven(name, "--grader-module", "FILE")),
  async grade({ name, data, files, timeout_s: timeoutS }, job) {
    const module = job.verifiers.modules.get(name);
    if (!module) throw new Error(notGiven(name, "--grader-module", "FILE"));
    if (Object.keys(files).length > 0) {
      const written = await runInSandbox({ command: ":", files, timeout_s: timeoutS }, job);
      if ("reward" in written) return written;
    }
    const { result, printed } = await callModule(module, {
      input: await verifierInputOf(data, job),
      timeoutS,
      cancel: job.cancel,
      run: (request) => runFor(job, timeoutS, request),
    });
    const grade = gradeFrom(result, "the module");
    return { ...grade, log: printed + grade.log };
  },
});
