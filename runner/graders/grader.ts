import type { Conversation } from "../../common/api.js";
import type { Sandbox } from "../sandbox/sandbox.js";
import type { TaskFiles } from "../task/fields.js";
import type { Task } from "../task/task.js";
import type { HostTool } from "../tools/tool.js";
import type { Verifiers } from "./verifiers.js";

export interface Grade {
  readonly reward: number;
  /** Why, in a few words. */
  readonly verdict: string;
  readonly log: string;
  /** The reward's named parts. */
  readonly parts?: Readonly<Record<string, number>>;
  /** Small facts that go into the episode's `reward_info`. */
  readonly info?: Readonly<Record<string, unknown>>;
}

export interface GradingContext {
  readonly task: Task;
  readonly verifiers: Verifiers;
  readonly cancel: AbortSignal;
}

export interface GradingJob<State = unknown> extends GradingContext {
  /** None of the agent's processes is left in it, and the protected files are as setup left them. */
  readonly sandbox: Sandbox;
  /** What the agent changed, as a unified diff. Null when none was kept. */
  readonly diff: string | null;
  /** What the grader's `begin` gave. */
  readonly state: State;
  /** The main conversation, as the gateway recorded it. */
  conversation(): Promise<Conversation>;
  /** Puts back what this grader, or part, protects, and then grades. Gives 0 if it cannot be put back. */
  afterRestoring(spec: Task["grader"], grade: () => Promise<Grade>): Promise<Grade>;
}

/** Runs after the agent has been stopped. Anything that the agent can bring about is a grade: throwing means null. */
export type Grader = (job: GradingJob) => Promise<Grade>;

/** What a grader that follows an episode from its start gives to it. */
export interface Begun<State = unknown> {
  readonly tools: readonly HostTool[];
  readonly state: State;
}

export interface GraderKind<Spec, State = unknown> {
  /** Whether it looks at what the agent left in the sandbox. If not, no diff is kept. */
  readonly readsFiles: boolean;
  /** Says why this run cannot use it, beginning with the field's name. */
  check?(spec: Spec, verifiers: Verifiers): string | null;
  /** Says why it cannot grade in the task's folders, beginning with the task's field. */
  checkFolders?(task: Pick<Task, "workdir" | "writable">): string | null;
  /** What it will write, by absolute path or relative to the work folder. */
  files?(spec: Spec): TaskFiles;
  /** Patterns of the files that are put back as setup left them, before it runs. */
  protects?(spec: Spec): readonly string[];
  /** Runs before the agent. Throwing means `setup_failed`. */
  begin?(spec: Spec, context: GradingContext): Promise<Begun<State>>;
  grade(spec: Spec, job: GradingJob<State>): Promise<Grade>;
}
