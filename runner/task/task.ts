import { z } from "zod";
import { orDefault } from "../../common/json.js";
import {
  absolutePathSchema,
  envSchema,
  filePathSchema,
  filesSchema,
  taskIdSchema,
  timeoutSchema,
  withoutNul,
} from "./fields.js";
import { installSchema } from "./install.js";
import { promptSchema } from "./prompt.js";
import { STAGES, type Stage } from "./stages.js";
import { stepsSchema } from "./steps.js";

const resourcesSchema = z.strictObject({
  cpus: orDefault(z.number().positive(), null),
  memory_mb: orDefault(z.int().positive(), null),
  disk_mb: orDefault(z.int().positive(), null),
});

/** An image that is built when it is first needed. */
const buildSchema = z.strictObject({
  /** The build's context, with the Dockerfile in it. */
  files: filesSchema("the build's context").refine((files) => "Dockerfile" in files, "must hold a Dockerfile"),
  /** Those that hold no file. */
  folders: z.array(filePathSchema("the build's context")).optional(),
  /** Symbolic links, each with its target. */
  links: z.record(filePathSchema("the build's context"), withoutNul.min(1)).optional(),
  timeout_s: orDefault(timeoutSchema, null),
});
export type ImageBuild = z.output<typeof buildSchema>;

/** As a task's `user`, the one that its image names. No real user can have this name. */
export const IMAGES_USER = "(image)";
/** As a task's `workdir`, the one that its image names. It is known once a sandbox has started. */
export const IMAGES_WORKDIR = "/(image)";
export const userSchema = z.union(
  [z.literal(IMAGES_USER), z.string().regex(/^\w[\w.$-]*(:\w[\w.$-]*)?$/), z.int().nonnegative().transform(String)],
  "must be a user's name or number, with or without :group",
);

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
  /** In place of `image`. */
  build: orDefault(buildSchema, null),
  /** How `image` was made, for a sandbox that installs the same on its own system. */
  install: orDefault(installSchema, null),
  /** Who the agent is. A task that says so gets the whole machine: see `hasWholeMachine`. */
  user: orDefault(userSchema, null),
  /** Who the grader is, in such a task. Null means `user`. */
  grading_user: orDefault(userSchema, null),
  /** Starts the image's entry point before setup, in such a task. An object adds variables to the image's. */
  entry_point: orDefault(z.union([z.boolean(), z.strictObject({ env: envSchema })]), null),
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
  /** Whether the agent's tools may run again, in a resume or a fork. Null means yes, unless they reach outside the sandbox. */
  replay_safe: orDefault(z.boolean(), null),
  /** The least that the task needs. It raises the usual limits, and a run whose flags give less refuses it. */
  resources: orDefault(resourcesSchema, null),
  agent_timeout_s: orDefault(timeoutSchema, null),
  /** The most model calls that the task allows. --max-turns can allow fewer. */
  max_turns: orDefault(z.int().positive(), null),
  solution: orDefault(withoutNul, null),
  grader: z.custom<GraderSpec>(),
  /** A folder in the sandbox, with a folder for each skill that the agent is given. */
  skills: orDefault(withoutNul.min(1), null),
  steps: stepsSchema(z.custom<GraderSpec>()),
  /** Of the steps that were played, the mean or the last one's. Null means the mean. */
  step_reward: orDefault(z.enum(["mean", "final"]), null),
  /** The user's own notes. They affect nothing. */
  metadata: z.unknown().optional(),
});
export type Task = z.output<typeof taskFields>;

/** The file system is writable as far as its user's rights go, and the agent's processes live on for the grader. */
export const hasWholeMachine = ({ user }: Partial<Pick<Task, "user">>): boolean => Boolean(user);

/** Says why a valid task cannot be run here, or gives null. */
export type TaskCheck = (task: Task) => string | null;

/** What a list of graders, sandbox kinds or formats exports. Node would give it by the alphabet. */
export const inOrder = <Kind extends { readonly order?: number }>(
  list: Readonly<Record<string, Kind>> | Kind[],
): Kind[] => Object.values(list).sort(({ order: a = Number.MAX_VALUE }, { order: b = Number.MAX_VALUE }) => a - b);
