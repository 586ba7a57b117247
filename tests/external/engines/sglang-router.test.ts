import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { ok, startSession, user } from "../../support/gateway.js";
import { connectTo } from "../../support/sampling.js";
import { startServer } from "../../support/servers.js";
import { EXPERTS, greyPng, showing, writeToyModel } from "../../support/toy-model.js";
import { CHOSEN, launchSglangRouter } from "./launch.js";

test.skipIf(!CHOSEN.includes("vllm-next"))(
  "vllm-next, if chosen: SGLang's real router passes text, and its workers are named for routes and images",
  async () => {
    const worker = await startServer("sglang, cumulative", { experts: EXPERTS });
    worker.routes["/model_info"] = () => ({ model_path: worker.model, is_generation: true });
    const { url, stop } = await launchSglangRouter(worker.url);
    onTestFinished(stop);
    await eventually(async () => expect((await ok(fetch(`${url}/workers`))).workers).toHaveLength(1));

    async function answerTo(message, routed_experts) {
      const modelFolder = writeToyModel({ experts: EXPERTS, sees: true });
      const client = await connectTo({ kind: "sglang", url });
      const { request } = await startSession({ client, modelFolder, contextLength: 4000, flags: { routed_experts } });
      return (await request([message])).text();
    }
    expect(await answerTo(user("go"), false)).toContain('"content":"hello"');
    expect(await answerTo(user("go"), true)).toContain(`workers' own URLs: ${worker.url}`);
    expect(await answerTo(showing(greyPng(0)), false)).toContain(`workers' own URLs: ${worker.url}`);
  },
);
