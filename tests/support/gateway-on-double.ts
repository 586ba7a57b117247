import { expect } from "vitest";
import { sessionResultSchema } from "../../common/api.js";
import { FAST_PATHS } from "../../gateway/fast/fast-paths.js";
import { auditSession } from "../../gateway/store/audit.js";
import { startSession, weightsOf } from "./gateway.js";
import { connectTo } from "./sampling.js";
import { expectTrueLogprobs, startServer } from "./servers.js";
import { writeToyModel } from "./toy-model.js";

/** A gateway with one session, in front of a double. Routes are on if the toy `model` has experts. */
export async function startOnDouble(name, settings, model = {}) {
  const server = await startServer(name, settings);
  const gateway = await startSession({
    client: await connectTo(server, { fastPaths: FAST_PATHS }),
    modelFolder: writeToyModel(model),
    flags: { routed_experts: Boolean(model.experts) },
  });

  /** Finalizes, and holds the row to the audit and to the toy model's logprobs. */
  async function onlyRow() {
    const { store, session_id: id } = gateway;
    const result = sessionResultSchema.parse(await gateway.finalize());
    expect(auditSession(store, store.session(id), result).problems).toEqual([]);
    expect(result.trajectories).toHaveLength(1);
    const [row] = result.trajectories;
    expectTrueLogprobs(row.prompt_ids, row.response_ids, row.response_logprobs, row.response_mask);
    return row;
  }

  /** What the agent is told of a call that fails. */
  async function failure(messages, status = 502) {
    const response = await gateway.request(messages);
    expect(response.status).toBe(status);
    return (await response.json()).error.message;
  }
  return { ...gateway, ...weightsOf(gateway.url), server, onlyRow, failure };
}
