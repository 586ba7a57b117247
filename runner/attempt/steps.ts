// Plays a task's steps in turn, and makes one score of theirs by Harbor's rule.
import { activated } from "../agents/agent.js";
import { CLEAR } from "../graders/kinds/reward-file.js";
import { lastWords, started } from "../sandbox/sandbox.js";
import { InfrastructureError, type Scored } from "../task/outcome.js";
import type { Task, TaskCheck } from "../task/task.js";
import type { AttemptSandbox } from "./attempt-sandbox.js";

type Step = NonNullable<Task["steps"]>[number];
type Played = Scored & { readonly name: string };

/** What is played now. A task without steps is its own first and last. */
export interface Round {
  readonly task: Task;
  readonly isFirst: boolean;
  readonly isLast: boolean;
  /** Adds this round's log to that of the earlier ones. */
  joinLog(earlier: string | undefined, log: string): string;
}

/** The task as the agent and the grader have it during this step, which is then its last. */
const taskDuring = (task: Task, step: Step): Task => ({
  ...task,
  steps: task.steps?.slice(0, task.steps.indexOf(step) + 1) ?? null,
  prompt: step.prompt ?? task.prompt,
  agent_timeout_s: step.agent_timeout_s ?? task.agent_timeout_s,
  solution: step.solution ?? task.solution,
  grader: step.grader ?? task.grader,
});

/** Applies the check to each step. */
export function checkSteps(task: Task, freshGrading: boolean, check: TaskCheck): string | null {
  if (!task.steps) return check(task);
  if (freshGrading) return "steps: each is graded in the agent's sandbox, so --fresh-grading cannot be used";
  for (const step of task.steps) {
    const own = taskDuring(task, step);
    // Another kind leaves its files among the agent's, where later steps would see them.
    if (own.grader.kind !== "reward_file") return `steps: the grader of ${step.name} must be of the kind reward_file`;
    const problem = check(own);
    if (problem) return problem;
  }
  return null;
}

/** Gives why the step cannot begin, or null. */
async function prepare(
  sandbox: AttemptSandbox,
  step: Step,
  { task, isFirst }: Pick<Round, "task" | "isFirst">,
): Promise<string | null> {
  const { current, cancel: stop } = sandbox;
  const timeoutS = sandbox.settings.setupTimeoutS;
  const chores = {
    "removing the earlier tests": async () =>
      isFirst ? null : current.run(CLEAR, { stop, timeoutS, actor: "keeper", cwd: "/" }),
    "writing its files": async () => {
      await sandbox.enter("agent");
      return current.writeFiles(step.files, stop, { timeoutS });
    },
    "its setup": async () => {
      if (step.setup === null) return null;
      if (task.network.length > 0) await current.setNetwork(task.network.includes("setup"));
      return current.run(activated(task.activate, step.setup), { stop, timeoutS, keepBackground: true });
    },
  };
  for (const [what, chore] of Object.entries(chores)) {
    const result = await chore();
    stop.throwIfAborted();
    if (result && started(result).stopped) return `${what} was stopped after ${timeoutS} s`;
    if (result && result.exitCode !== 0) return `${what} failed: ${lastWords(result)}`;
  }
  return sandbox.beginStep(task);
}

/** Readies an open sandbox for the task's first step, if it has steps. Gives the task as the agent then has it. */
export async function beginFirstStep(whole: Task, sandbox: AttemptSandbox): Promise<Task> {
  const step = whole.steps?.[0];
  if (!step) return whole;
  const task = taskDuring(whole, step);
  const problem = await prepare(sandbox, step, { task, isFirst: true });
  if (problem) throw new Error(`${step.name}: ${problem}`);
  return task;
}

/** Runs the solutions in an open sandbox, up to that of the round whose task this is. Gives whether all ended well. */
export async function solveUpTo(task: Task, sandbox: AttemptSandbox): Promise<boolean> {
  const { steps } = task;
  if (!steps) return sandbox.solve();
  let isSolved = true;
  for (const step of steps) {
    const own = step === steps.at(-1) ? task : taskDuring({ ...task, solution: null }, step);
    const problem = await prepare(sandbox, step, { task: own, isFirst: step === steps[0] });
    if (problem) throw new Error(problem);
    isSolved = (await sandbox.solve(own)) && isSolved;
  }
  return isSolved;
}

function allowsNext({ min_reward: least }: Step, { reward, parts }: Scored): boolean {
  const got = new Map(Object.entries({ reward, ...parts }));
  return Object.entries(typeof least === "number" ? { reward: least } : (least ?? {})).every(
    ([key, value]) => (got.get(key) ?? Number.NEGATIVE_INFINITY) >= value,
  );
}

function combined({ step_reward: rule }: Task, played: readonly Played[]): Scored {
  const counted = rule === "final" ? played.slice(-1) : played;
  const partsOf = ({ name, reward, parts = {} }: Played): [string, number][] => [
    [name, reward],
    ...Object.entries(parts).map(([key, value]): [string, number] => [`${name}.${key}`, value]),
  ];
  return {
    outcome: played.find(({ outcome }) => outcome !== "completed")?.outcome ?? "completed",
    reward: counted.reduce((sum, { reward }) => sum + reward, 0) / counted.length,
    detail: played.map(({ name, detail }) => `${name}: ${detail}`).join("; "),
    parts: Object.fromEntries(played.flatMap(partsOf)),
  };
}

/** The sandbox is open. `play` runs an agent, or what stands for one, and grades its work. */
export async function playSteps(
  task: Task,
  sandbox: AttemptSandbox,
  play: (round: Round) => Promise<Scored>,
): Promise<Scored> {
  const { steps } = task;
  if (!steps) return play({ task, isFirst: true, isLast: true, joinLog: (_, log) => log });
  const played: Played[] = [];
  for (const step of steps) {
    const { name } = step;
    const round: Round = {
      task: taskDuring(task, step),
      isFirst: step === steps[0],
      isLast: step === steps.at(-1),
      joinLog: (earlier, log) => `${earlier === undefined ? "" : `${earlier}\n`}== ${name}\n${log}`,
    };
    // The grader's folders are not always the agent's, and the last round need not have reached its grading.
    if (!round.isFirst) await sandbox.enter("grading");
    const problem = await prepare(sandbox, step, round);
    if (problem && round.isFirst) throw new InfrastructureError("setup_failed", `${name}: ${problem}`);
    // Harbor leaves such a step out of the mean, which would pay an agent for breaking the steps that it cannot do.
    const score: Scored = problem ? { outcome: "completed", reward: 0, detail: problem } : await play(round);
    played.push({ name, ...score });
    if (!allowsNext(step, score)) break;
  }
  return combined(task, played);
}
