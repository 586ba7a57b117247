// Every kind of grader, and what the runner asks of a task's grader whatever its kind.
import { z } from "zod";
import { pathText } from "../../common/errors.js";
import type { TaskFiles } from "../task/fields.js";
import type { Task } from "../task/task.js";
import type { Begun, Grade, Grader, GraderKind, GradingContext } from "./grader.js";
import { answerGrader, answerSchema } from "./kinds/answer.js";
import { commandGrader, commandSchema } from "./kinds/command.js";
import { httpGrader, httpSchema } from "./kinds/http.js";
import { moduleGrader, moduleSchema } from "./kinds/module.js";
import { nemoGymGrader, nemoGymSchema } from "./kinds/nemo-gym.js";
import { rewardFileGrader, rewardFileSchema } from "./kinds/reward-file.js";
import { testsGrader, testsSchema } from "./kinds/tests.js";
import { combineParts, partsSchemaOf } from "./parts.js";
import type { Verifiers } from "./verifiers.js";

const PART_SCHEMAS = [commandSchema, testsSchema, answerSchema, rewardFileSchema, httpSchema, moduleSchema] as const;

export const graderSchema = z.discriminatedUnion("kind", [
  ...PART_SCHEMAS,
  nemoGymSchema,
  partsSchemaOf(z.discriminatedUnion("kind", PART_SCHEMAS)),
]);
export type GraderSpec = z.output<typeof graderSchema>;
export type SingleSpec = Exclude<GraderSpec, { kind: "parts" }>;

const KINDS: { [Spec in SingleSpec as Spec["kind"]]: GraderKind<Spec> } = {
  command: commandGrader,
  tests: testsGrader,
  answer: answerGrader,
  reward_file: rewardFileGrader,
  http: httpGrader,
  module: moduleGrader,
  nemo_gym: nemoGymGrader,
};

const kindOf = (spec: SingleSpec): GraderKind<SingleSpec> => KINDS[spec.kind];
export const singles = (spec: GraderSpec): SingleSpec[] =>
  spec.kind === "parts" ? spec.parts.map(({ grader }) => grader) : [spec];

export const readsFiles = (spec: GraderSpec): boolean => singles(spec).some((each) => kindOf(each).readsFiles);

/** Such a grader keeps state outside the sandbox, so an episode cannot be graded again. */
export const followsEpisode = (spec: GraderSpec): boolean => singles(spec).some((each) => kindOf(each).begin);

export const graderFiles = (spec: GraderSpec): [string, TaskFiles[string]][] =>
  singles(spec).flatMap((each) => Object.entries(kindOf(each).files?.(each) ?? {}));

/** A list for each part, since one part's exception must not lift another's protection. */
export const protectedPatterns = (spec: GraderSpec): string[][] =>
  singles(spec)
    .map((each) => [...(kindOf(each).protects?.(each) ?? [])])
    .filter((patterns) => patterns.length > 0);

export function checkGrader(spec: GraderSpec, verifiers: Verifiers): string | null {
  for (const [at, each] of singles(spec).entries()) {
    const problem = kindOf(each).check?.(each, verifiers);
    if (problem)
      return `${pathText(spec.kind === "parts" ? ["grader", "parts", at, "grader"] : ["grader"])}.${problem}`;
  }
  return null;
}

export const checkGraderFolders = (task: Task): string | null =>
  singles(task.grader)
    .map((each) => kindOf(each).checkFolders?.(task))
    .find(Boolean) ?? null;

export async function beginGrading(context: GradingContext): Promise<Begun> {
  const spec = context.task.grader;
  const begun = spec.kind === "parts" ? undefined : await kindOf(spec).begin?.(spec, context);
  return begun ?? { tools: [], state: undefined };
}

export const gradeTask: Grader = async (job) => {
  const grade = async (spec: SingleSpec): Promise<Grade> => kindOf(spec).grade(spec, job);
  const spec = job.task.grader;
  // An earlier part can have applied a test patch, or run the agent's code.
  const gradePart = (part: SingleSpec, at: number): Promise<Grade> =>
    at === 0 ? grade(part) : job.afterRestoring(part, () => grade(part));
  const result = spec.kind === "parts" ? await combineParts(spec, gradePart) : await grade(spec);
  if (!Number.isFinite(result.reward)) throw new Error(`its reward is ${result.reward}`);
  return result;
};
