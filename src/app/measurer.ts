// Gives a gateway a thread on which to measure huge calls.
import { Thread, type WithValue } from "../../common/thread.js";
import type { Engine } from "../../gateway/engines/engine.js";
import type { HugeCall, MeasureAside } from "../../gateway/http/huge-calls.js";
import type { TokenPolicyOptions } from "../../gateway/policy/token-policy.js";
import type { Measured } from "../../gateway/session/session.js";
import type { LoadedModel } from "./model.js";

/** All that it takes to make the gateway's policy again, but for an engine that samples. */
export interface MeasurerPlan {
  readonly store: string;
  readonly name: string;
  readonly model: LoadedModel["source"];
  readonly engine: Pick<Engine, "modelName" | "contextLength" | "takesImages" | "givesRoutes">;
  readonly options: TokenPolicyOptions;
  readonly fingerprint: string;
}

export function buildMeasurer(plan: MeasurerPlan): { measure: MeasureAside; close(): Promise<void> } {
  const { modelName, contextLength, takesImages = false, givesRoutes = false } = plan.engine;
  const data: MeasurerPlan = { ...plan, engine: { modelName, contextLength, takesImages, givesRoutes } };
  const thread = new Thread<HugeCall, WithValue<Measured | null>>(
    "the gateway",
    "dist/src/app/measure-worker.js",
    data,
  );
  return {
    measure: async (call) => (await thread.askBriefly(call, [call.body.buffer]))?.value ?? null,
    close: () => thread.close(),
  };
}
