import { z } from "zod";
import { orDefault } from "../../common/json.js";
import { absolutePathSchema, filesSchema, taskIdSchema, timeoutSchema, withoutNul } from "./fields.js";
import { promptSchema } from "./prompt.js";
import { STAGES, type Stage } from "./stages.js";

const resourcesSchema = z.strictObject({
  cpus: orDefault(z.number().positive(), null),
  memory_mb: orDefault(z.int().positive(), null),
  disk_mb: orDefault(z.int().positive(), null),
});

/** A task's grader, as data. What else it holds is known only to the grader of that kind. */
export interface GraderSpec {
  readonly kind: string;
}

/** It takes any grader. Tasks are read by `taskSchema`, in runner/loaders, which knows the kinds. */
export const taskFields = z.strictObject({
  id: taskIdSchema,
  prompt: promptSchema,
  system: orDefault(z.string(), null),
  /** The tools that the agent is offered, by name. Null leaves that to the run. */
  tools: orDefault(z.array(z.string().min(1)), null),
  image: orDefault(z.string(), null),
  workdir: orDefault(absolutePathSchema, "/workspace"),
  /** Folders besides the work folder that the agent and the grader can write to. */
  writable: orDefault(z.array(absolutePathSchema), [] as string[]),
  files: filesSchema("the work folder"),
  setup: orDefault(withoutNul, null),
  /** Lets a sandbox run `setup` once, and give its files to every episode. Null leaves that to the run. */
  cache_setup: orDefault(z.boolean(), null),
  /** What stays of the git repositories in the work folder. */
  git_history: orDefault(z.enum(["keep", "past", "none"]), null),
  /** Shell text that prepares the agent's shell, and the solution's. */
  activate: orDefault(withoutNul, null),
  /** The stages that can reach the network. */
  network: orDefault(z.array(z.enum(STAGES)), [] as Stage[]),
  /** The least that the task needs. A run that gives less refuses it. */
  resources: orDefault(resourcesSchema, null),
  agent_timeout_s: orDefault(timeoutSchema, null),
  solution: orDefault(withoutNul, null),
  grader: z.custom<GraderSpec>(),
  /** The user's own notes. They affect nothing. */
  metadata: z.unknown().optional(),
});
export type Task = z.output<typeof taskFields>;

/** Says why a valid task cannot be run here, or gives null. */
export type TaskCheck = (task: Task) => string | null;

/** What a list of graders, sandbox kinds or formats exports. Node would give it by the alphabet. */
export const inOrder = <Kind extends { readonly order?: number }>(
  list: Readonly<Record<string, Kind>> | Kind[],
): Kind[] => Object.values(list).sort(({ order: a = Number.MAX_VALUE }, { order: b = Number.MAX_VALUE }) => a - b);
