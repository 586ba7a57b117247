// The thread that measures huge calls. It has a model of its own, and reads sessions from the store.
import { workerData } from "node:worker_threads";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import type { Engine } from "../../gateway/engines/engine.js";
import { FastBpe } from "../../gateway/fast/bpe/fast-bpe.js";
import { type HugeCall, measureCall } from "../../gateway/http/huge-calls.js";
import { loadModel } from "../../gateway/model/model.js";
import { TokenPolicy } from "../../gateway/policy/token-policy.js";
import { Weights } from "../../gateway/policy/weights.js";
import { SESSION_LIMITS, type Services } from "../../gateway/session/services.js";
import { Session } from "../../gateway/session/session.js";
import { SessionStore } from "../../gateway/store/store.js";
import type { MeasurerPlan } from "./measurer.js";

lowerThreadPriority();
const plan: MeasurerPlan = workerData;

function noEngine(): never {
  throw new Error("this thread has no engine");
}

const engine: Engine = { ...plan.engine, logprobsMode: noEngine, generate: noEngine, close: noEngine };
const policy = new TokenPolicy(plan.name, await loadModel(...plan.model, FastBpe.load), engine, plan.options);
const store = new SessionStore(plan.store, "read");
const weights = new Weights({ weights: () => undefined, setWeights: noEngine, sync: noEngine }, plan.fingerprint);
const services: Services = {
  ...{ policy, store, updates: { weights, abortPatienceMs: 0 }, limits: SESSION_LIMITS },
  ...{ reattachMs: 0, stallMs: 0, onCall: undefined, onUnload: () => undefined },
};

serveThread<HugeCall>(
  async (call) => {
    const record = store.session(call.sessionId);
    // The model's files can have changed since the gateway read them.
    if (!record || policy.info.fingerprint !== plan.fingerprint) return { value: null };
    return { value: await measureCall(new Session(record, services), call) };
  },
  () => store.close(),
);
