import { z } from "zod";
import { describeIssues } from "../../../common/errors.js";
import { isRecord, orDefault } from "../../../common/json.js";
import { started } from "../../sandbox/sandbox.js";
import { filesSchema, protectSchema, scriptSchema, timeoutSchema } from "../../task/fields.js";
import type { Lesson } from "../../task/lessons.js";
import { withControl } from "../control.js";
import { defineGrader, type Grade, type GradingJob, runInSandbox } from "../grader.js";
import { dataSchema, gradeFrom, type VerifierInput, verifierInputOf } from "../verifier-io.js";
import { type GraderModule, isPython, notGiven, type Verifiers, verifierNameSchema } from "../verifiers.js";
import { callModule, type Ran, ServiceDown } from "./module/parent.js";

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

/** For each module, a reply that it is known to cope with, and the lowest of 0 and its rewards so far. */
const graded = new WeakMap<GraderModule, Omit<Lesson, "module">>();
/** Of a reply that other runners are told. */
const MAX_SHARED_CHARS = 16_384;

export const lessonsOf = ({ modules }: Verifiers): Lesson[] =>
  [...modules].map(([name, module]) => {
    const { reply = null, lowest = 0 } = graded.get(module) ?? {};
    return { module: name, lowest, reply: reply !== null && reply.length <= MAX_SHARED_CHARS ? reply : null };
  });

/** Takes in what other runners have found. */
export function learn({ modules }: Verifiers, lessons: readonly Lesson[]): void {
  for (const { module: name, lowest, reply } of lessons) {
    const module = modules.get(name);
    const own = module && graded.get(module);
    if (module) graded.set(module, { reply: own?.reply ?? reply, lowest: Math.min(lowest, own?.lowest ?? 0) });
  }
}

class Declined extends Error {}

const referenceIn = (data: unknown): string => String((isRecord(data) ? data.ground_truth : data) ?? "");

const withReply = (input: VerifierInput, reply: string): VerifierInput =>
  reply === input.reply
    ? input
    : { ...input, reply, messages: [...input.messages.slice(0, -1), { role: "assistant", content: reply }] };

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
    const input = await verifierInputOf(data, job);
    const { cancel } = job;
    const call = async (reply = input.reply): Promise<Grade> => {
      const { result, printed } = await callModule(module, {
        input: withReply(input, reply),
        timeoutS,
        cancel,
        run: (request) => runFor(job, timeoutS, request),
      });
      if (isPython(module) && (isRecord(result) ? result.reward : result) === null)
        throw new Declined("the module gave no grade: it returned None");
      const grade = gradeFrom(result, "the module");
      graded.set(module, { reply, lowest: Math.min(grade.reward, graded.get(module)?.lowest ?? 0) });
      return { ...grade, log: printed + grade.log };
    };
    if (!isPython(module)) return call();
    // Python's reward functions are written for trainers, and say "no reward" with None, not with an exception.
    const called = await withControl("the function", {
      attempt: call,
      control: () => call(graded.get(module)?.reply ?? "").catch(() => call(referenceIn(data))),
      isOutage: (failure) => failure instanceof ServiceDown || failure instanceof Declined,
      cancel,
    });
    // Where a wrong answer gets -1, a 0 would pay the policy for breaking the function.
    return "value" in called ? called.value : { ...called, reward: graded.get(module)?.lowest ?? 0 };
  },
});
