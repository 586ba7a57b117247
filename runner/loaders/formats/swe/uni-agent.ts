// The rows that uni-agent prepares for verl. They wrap another set's row, in one of two layouts.
import { createHash } from "node:crypto";
import { z } from "zod";
import { isRecord, orDefault } from "../../../../common/json.js";
import { stored, unpack } from "../../../task/stored.js";
import { type TaskFormat, valueAt, withoutNulls } from "../../format.js";
import { withLabels } from "../../labels.js";
import { ownColumnsOf } from "../../own-fields.js";
import { r2eGym } from "./r2e-gym.js";
import { CHECKOUT, enclosed, lines, refuse, textSchema } from "./row.js";
import { sweBench } from "./swe-bench.js";
import { sweGym } from "./swe-gym.js";
import { flatRebench, flatRebenchV2 } from "./swe-rebench.js";

const BENCHMARKS = new Map<string, (row: unknown) => object>([
  ["swe_bench", (row) => (isRecord(row) && sweGym.recognises(row) ? sweGym : sweBench).convert(row)],
  ["swe_bench_multilingual", sweBench.convert],
  ["swe_rebench", flatRebench],
  ["swe_rebench_v2", flatRebenchV2],
  ["r2e_gym", r2eGym.convert],
]);

/** An unknown key is refused, since it could change what the row means, unless Arrow gave it for another row's sake. */
const section = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> =>
  stored(z.preprocess((given) => (isRecord(given) ? withoutNulls(given) : given), z.strictObject(shape)));

const messagesSchema = stored(z.union([z.string(), z.array(z.object({ role: z.string(), content: z.unknown() }))]));
const rules = { name: z.string(), metadata: orDefault(stored(z.record(z.string(), z.unknown())), {}) };

const rowSchema = z.object({
  prompt: messagesSchema.nullish(),
  extra_info: stored(
    z.object({
      tools_kwargs: section({
        task: section({
          ...rules,
          sandbox: section({ image: textSchema }).optional(),
          prompt: messagesSchema.optional(),
        }).optional(),
        reward: section(rules).optional(),
        env: section({
          image: textSchema,
          deployment: section({ image: textSchema }).optional(),
          post_setup_cmd: textSchema,
        }).optional(),
      }),
    }),
  ),
});
const ROOT = ["extra_info", "tools_kwargs"];

function firstRequest(messages: z.output<typeof messagesSchema> | null | undefined): string {
  const content = Array.isArray(messages) ? messages.find(({ role }) => role === "user")?.content : messages;
  return typeof content === "string" ? content : refuse(["prompt"], "needs a user message that is plain text");
}

/** Names a fault by its place in the wrapping row. */
function convertAt(path: readonly string[], convert: () => object): object {
  try {
    return convert();
  } catch (error) {
    if (!(error instanceof z.ZodError)) throw error;
    throw new z.ZodError(error.issues.map((issue) => ({ ...issue, path: [...path, ...issue.path] })));
  }
}

export const uniAgent: TaskFormat = {
  order: 2,
  reads: ["prompt"],
  takesOwnFields: true,
  // verl's own rows have their tools' names there.
  recognises: (row) => ["task", "reward", "env"].some((key) => valueAt(row, [...ROOT, key].join(".")) !== undefined),
  convert(value) {
    const { prompt, extra_info: info } = rowSchema.parse(value);
    const { task, reward, env } = info.tools_kwargs;
    if (task && (reward || env)) refuse(ROOT, "must have either task, or env and reward");
    const { name, metadata } = task ?? reward ?? refuse([...ROOT, "reward"], "is missing");
    const given: Record<string, unknown> = metadata;
    const inner = unpack(given.ground_truth).value;
    const wrapped = isRecord(inner) ? inner : given;
    const path = [...ROOT, task ? "task" : "reward", "metadata", ...(isRecord(inner) ? ["ground_truth"] : [])];
    const image = task?.sandbox?.image ?? env?.image ?? env?.deployment?.image ?? null;
    const setup = env?.post_setup_cmd ?? null;
    // The row's messages describe the tools of uni-agent's own agent, which another agent does not have.
    const statement = (): string => {
      const own = wrapped.problem_statement;
      return typeof own === "string" && own ? own : firstRequest(task?.prompt ?? prompt);
    };

    const benchmark = BENCHMARKS.get(name);
    if (!benchmark) {
      const id = wrapped.instance_id ?? createHash("sha256").update(statement()).digest("hex").slice(0, 12);
      const grader = { ...withoutNulls(wrapped), kind: name };
      return { id, prompt: statement(), image, workdir: CHECKOUT, setup, grader };
    }
    const [ours] = ownColumnsOf(wrapped, ["image", "prompt", "install"]);
    if (ours) refuse([...path, ours], "is not read here; make it a column of the row itself");
    const issue = wrapped.problem_statement || enclosed(statement(), "<issue_description>", "</issue_description>");
    const row = { ...wrapped, problem_statement: issue, ...(image && { image }) };
    const converted: { setup?: string | null; metadata?: unknown } = convertAt(path, () => benchmark(row));
    return withLabels({ ...converted, setup: lines(converted.setup ?? null, setup) || null }, wrapped);
  },
};
