// Episode summaries of made-up training runs: tasks of very different kinds, weights that wobble, and a seed.
export function seeded(seed) {
  let state = seed;
  const uniform = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x45d9f3b);
    return (((mixed ^ (mixed >>> 16)) >>> 0) + 0.5) / 2 ** 32;
  };
  const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  for (let warm = 0; warm < 8; warm++) uniform();
  return { uniform, normal, pick: (items) => items[Math.floor(uniform() * items.length)] };
}

/** In log odds. Each task adds its own share to each, and so does each version. */
const USUAL = { reward: -0.4, malformed: -3.5, length: -3, overflow: -4.5, branch: -2.5, timeout: -3.5, setup: -6 };
const TASK_SPREAD = 1.5;
const VERSION_SPREAD = 0.15;

export const SETUP = {
  model: "m",
  fingerprint: "f1",
  template: "t1",
  agent: "a1",
  verifiers: "v1",
  sampling: { temperature: 1, top_p: 1, top_k: -1, max_tokens: null },
  limits: { turns: 100, tokens: null },
  logprobsMode: "raw_logprobs",
};

/** `plant(step)` can give log odds to add, by the names above and `engine`, and a `setup`, `grader` or `version`. */
export function simulatedRun(seed, { steps = 30, groups = 16, n = 8, tasks = 200, plant = () => ({}) } = {}) {
  const { uniform, normal } = seeded(seed);
  const leanings = (spread) => Object.fromEntries(Object.keys(USUAL).map((name) => [name, spread * normal()]));
  const kinds = new Map();
  const summaries = [];
  for (let step = 0; step < steps; step++) {
    const ofVersion = leanings(VERSION_SPREAD);
    const { setup = SETUP, grader = "", version = step, firstTask = 0, ...planted } = plant(step) ?? {};
    for (let group = 0; group < groups; group++) {
      const taskId = `task${firstTask + Math.floor(uniform() * tasks)}`;
      if (!kinds.has(taskId)) kinds.set(taskId, leanings(TASK_SPREAD));
      const happens = (odds) => Number(uniform() < 1 / (1 + Math.exp(-odds)));
      const draw = (name) => happens(USUAL[name] + kinds.get(taskId)[name] + ofVersion[name] + (planted[name] ?? 0));
      for (let sample = 0; sample < n; sample++) {
        const failure = happens(-5.5 + (planted.engine ?? 0)) ? "engine_failed" : draw("setup") ? "setup_failed" : null;
        const [malformedCalls, lengthStops, overflows] = ["malformed", "length", "overflow"].map(draw);
        // An agent drops a malformed reply, and compacts after an overflow.
        const branches = {
          ...(malformedCalls && { reply_dropped: 1 }),
          ...((overflows || draw("branch")) && { compacted: 1 }),
        };
        const rows = 1 + Object.keys(branches).length;
        const turns = Math.ceil(Math.exp(2 + 0.5 * normal() - 0.2 * kinds.get(taskId).reward));
        summaries.push({
          key: String(summaries.length),
          source: { attempt: undefined },
          episodeId: String(summaries.length),
          taskId,
          groupId: `${step} ${group}`,
          runId: "run",
          purpose: "train",
          sessionId: null,
          replaced: false,
          outcome: failure ?? (draw("timeout") ? "agent_timeout" : "completed"),
          reward: failure ? null : malformedCalls || lengthStops ? 0 : draw("reward"),
          detail: "",
          startedAt: 10 * step,
          endedAt: 10 * step + 5,
          stageMs: {},
          rows,
          version,
          calls: { turns, sampledTokens: 300 * turns, branches, malformedCalls, lengthStops, overflows, faults: 0 },
          setup,
          grader: grader + taskId,
          task: taskId,
        });
      }
    }
  }
  return { summaries, runs: new Map() };
}

export const SHAPES = {
  "10 versions of 4 groups of 4, on 10 tasks": { steps: 10, groups: 4, n: 4, tasks: 10 },
  "30 versions of 16 groups of 8, on 200 tasks": { steps: 30, groups: 16, n: 8, tasks: 200 },
  "200 versions of 8 groups of 8, with no task twice": { steps: 200, groups: 8, n: 8, tasks: 1e9 },
  "20 versions of 128 groups of 8, on 500 tasks": { steps: 20, groups: 128, n: 8, tasks: 500 },
};

/** By the name that the report must give first. Each takes how many steps have passed since it began. */
export const CAUSES = {
  engine_failed: (since) => since === 0 && { engine: 5 },
  template: () => ({ setup: CHANGED_TEMPLATE, malformed: 3 }),
  malformed_calls: () => ({ malformed: 3 }),
  length_stops: () => ({ length: 3 }),
  overflows: () => ({ overflow: 4 }),
};
const CHANGED_TEMPLATE = { ...SETUP, template: "t2", fingerprint: "f2" };

export const from = (at, cause) => (step) => (step >= at && cause(step - at)) || {};
