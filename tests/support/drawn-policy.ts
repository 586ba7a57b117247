// A scripted policy over many tasks, and trainers that spend a budget of groups on it. The benchmark of draws uses it too.
import { seededRandom } from "../../common/seeded-random.js";

export const TASKS = 2000;
export const GROUP_SIZE = 8;
/** Ten passes through the tasks. */
export const BUDGET = 10 * TASKS;
export const GROUPS_PER_STEP = 32;

/** Jöhnk's method: Beta(a, a) is x / (x + y). Its log-odds stay exact where the rate itself would round to 1. */
function betaLogOdds(shape, random) {
  for (;;) {
    const [x, y] = [0, 1].map(() => (1 - random()) ** (1 / shape));
    if (x + y <= 1) return Math.log(x / y);
  }
}

/** Each gives a task's log-odds, by the share of the budget that is spent. */
export const WORLDS = {
  "Beta(0.3, 0.3), log-odds rise by 2": (random) => {
    const start = betaLogOdds(0.3, random);
    return (spent) => start + 2 * spent;
  },
  "The same, but each rate is drawn anew after five passes": (random) => {
    const starts = [0, 1].map(() => betaLogOdds(0.3, random));
    return (spent) => starts[Number(spent >= 0.5)] + 2 * spent;
  },
  "Every task passes 7% of the time, so rewards foretell nothing": () => () => Math.log(0.07 / 0.93),
};

export const hasSignal = (rewards) => new Set(rewards).size > 1;

/** Its weights change only at `update`. A task's episodes take from 100 to 10,000 tokens, whatever its pass rate. */
export class ScriptedPolicy {
  sampledTokens = 0;
  episodes = 0;
  spent = 0;

  constructor(seed, world = Object.values(WORLDS)[0]) {
    const random = seededRandom(seed, "tasks");
    this.tasks = new Map(
      Array.from({ length: TASKS }, (_, at) => [
        `t${at}`,
        { logOdds: world(random), tokens: 200 * 33 ** random(), random: seededRandom(seed, at), groups: 0 },
      ]),
    );
  }

  get groupsLeft() {
    return BUDGET - this.episodes / GROUP_SIZE;
  }

  update() {
    this.spent = 1 - this.groupsLeft / BUDGET;
  }

  passRate(taskId) {
    return 1 / (1 + Math.exp(-this.tasks.get(taskId).logOdds(this.spent)));
  }

  play(taskId) {
    const task = this.tasks.get(taskId);
    task.groups += 1 / GROUP_SIZE;
    this.episodes++;
    this.sampledTokens += Math.round(task.tokens * (0.5 + task.random()));
    return Number(task.random() < this.passRate(taskId));
  }

  playGroup(taskId) {
    return Array.from({ length: GROUP_SIZE }, () => this.play(taskId));
  }
}

/** Gives groups with a signal for each sampled token. `step` plays some groups, and counts those that have one. */
export async function spendBudget(policy, step) {
  let found = 0;
  for (let at = 0; policy.groupsLeft > 0; at++) {
    policy.update();
    found += await step(at);
  }
  return found / policy.sampledTokens;
}

/** `pick` gives a step's tasks. All are played, and filtered afterwards. */
const filtering = (policy, pick) =>
  spendBudget(policy, (at) => pick(at).filter((id) => hasSignal(policy.playGroup(id))).length);

export function drawEvenly(policy) {
  const ids = [...policy.tasks.keys()];
  const inTurn = (at) =>
    Array.from({ length: GROUPS_PER_STEP }, (_, each) => ids[(at * GROUPS_PER_STEP + each) % TASKS]);
  return filtering(policy, inTurn);
}

/** It knows each pass rate, and takes those nearest to a half, with ties at random. Like a draw, it is blind to cost. */
export function drawAsOracle(policy) {
  const random = seededRandom("ties");
  const distance = ([id, { logOdds }]) => [id, Math.abs(logOdds(policy.spent)) + random() * 1e-9];
  const best = () => [...policy.tasks].map(distance).sort((a, b) => a[1] - b[1]);
  return filtering(policy, () =>
    best()
      .slice(0, GROUPS_PER_STEP)
      .map(([id]) => id),
  );
}
