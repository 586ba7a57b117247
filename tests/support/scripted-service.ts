// The real rollout service, scheduler and ledger, with a function in place of each attempt. The benchmark of draws uses it too.
import { setMaxListeners } from "node:events";
import { singleGateway } from "../../runner/gateways/gateways.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { NO_RULES } from "../../runner/loaders/load.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { Scheduler } from "../../runner/schedule/scheduler.js";
import { Stages } from "../../runner/schedule/stages.js";
import { drawRequestSchema, querySchema, submissionSchema } from "../../src/rollouts/api.js";
import { RolloutService } from "../../src/rollouts/service.js";

export const plainTask = (id) => ({ id, prompt: id, grader: { kind: "command", command: "true" } });

/** `play(taskId, job, cancel)` gives an episode's reward. */
export function scriptedService(store, taskIds, play, options = {}) {
  const { n = 2, maxPending = 1024, learner = "", places = 256, runId = "run", failure = "grader_failed" } = options;
  const never = new AbortController().signal;
  setMaxListeners(0, never);
  const ledger = new Ledger(store, "write");
  ledger.addRun(runId, {});
  const gateways = singleGateway({ weights: async () => ({ resumes: 0 }) });
  async function run(job, { cancel }) {
    const reward = await play(job.task.id, job, cancel);
    const outcome = cancel.aborted ? "cancelled" : reward === null ? failure : "completed";
    const nothing = {
      rewardInfo: {},
      session: null,
      work: null,
      warnings: [],
      agentResult: null,
      logs: {},
      stageMs: {},
    };
    return { outcome, reward, detail: "scripted", ...nothing };
  }
  const stages = new Stages({ setup: places, agent: 1, grading: 1 });
  const shared = { ledger, gateways, retries: 0, draining: never };
  const service = new RolloutService({
    ...{ ...shared, store, learner },
    scheduler: new Scheduler({ ...shared, stages, executor: { run, usesService: () => false }, onAttempt() {} }),
    groups: ledger.groups(),
    info: { max_pending: maxPending },
    defaults: {
      tasks: new Map(taskIds.map((id) => [id, taskSchema.parse(plainTask(id))])),
      ...{
        n,
        checkTask: () => null,
        rules: NO_RULES,
        sampling: { train: {}, eval: {} },
        limits: {},
        maxStaleness: null,
      },
    },
    openRun: () => runId,
    isOwnRun: (id) => id === runId,
    onError(error) {
      throw error;
    },
  });

  async function receive(query) {
    const pieces = await service.receive(querySchema.parse({ wait_s: 60, ...query }), "application/json", never);
    return JSON.parse(Buffer.concat(pieces));
  }
  const begin = async (request) => service.draw(drawRequestSchema.parse(request));
  return {
    ...{ service, ledger, receive, begin },
    submit: (request) => service.submit(submissionSchema.parse(request), never),
    /** Gives its last state, with the groups in that state's order. */
    async draw(request) {
      await begin(request);
      const held = new Map();
      for (let after = 0; ; ) {
        const { groups, cursor, draw } = await receive({ draw: request.id, after, limit: 64 });
        for (const group of groups) held.set(group.id, group);
        if (draw.state !== "drawing" && groups.length === 0)
          return { ...draw, groups: draw.group_ids.map((id) => held.get(id)) };
        after = cursor;
      }
    },
    async close() {
      await service.close();
      ledger.close();
    },
  };
}
