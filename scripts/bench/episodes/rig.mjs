// What `rollcage run` builds, in this process, on a scripted engine.
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { loadModel } from "../../../dist/gateway/model/model.js";
import { Ledger } from "../../../dist/runner/ledger/ledger.js";
import { planGroups } from "../../../dist/runner/task/episodes.js";
import { connectGateways } from "../../../dist/src/app/connection.js";
import { plainContext } from "../../../dist/src/app/context.js";
import { buildRunner } from "../../../dist/src/app/runner.js";
import { buildScheduler, sessionSettings } from "../../../dist/src/app/scheduler.js";
import { COMMANDS } from "../../../dist/src/settings/commands.js";
import { resolveConfig } from "../../../dist/src/settings/resolve.js";
import { MODEL } from "../support/workload.mjs";

const { tokenizer } = await loadModel(MODEL, { reasoningHistory: "keep", specialTokens: "text" });

async function startEngine({ hold, reply = () => "Done.", contextLength = 32_768 }) {
  const server = createServer(async (request, response) => {
    response.setHeader("content-type", "application/json");
    if (request.url === "/tokenize") response.statusCode = 404;
    if (request.url !== "/v1/completions")
      return response.end(JSON.stringify({ data: [{ id: "policy", max_model_len: contextLength }] }));
    const { prompt } = await json(request);
    await hold?.(tokenizer.decode(prompt));
    const ids = [...(await tokenizer.encode(`${reply()}<|im_end|>`))];
    const logprobs = { token_logprobs: ids.map(() => -0.5) };
    const choice = { text: "", finish_reason: "stop", token_ids: ids, prompt_token_ids: prompt, logprobs };
    const usage = { prompt_tokens: prompt.length, completion_tokens: ids.length };
    response.end(JSON.stringify({ choices: [choice], usage }));
  });
  await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 1024 }), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

/**
 * Gives `work` a group of one for each task, and `play`, which runs some and gives their results. `play` throws
 * unless each has reward 1 and one row. The engine awaits `hold(promptText)` before it answers with `reply()`, which by
 * default ends the episode. `alter(runner)` gives parts that replace the runner's.
 */
export async function withRig({ tasks, flags, alter, ...script }, work) {
  const context = plainContext();
  const { cleanup, cancel, draining } = context;
  const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  cleanup.own({ close: () => rmSync(folder, { recursive: true, force: true }) });
  try {
    const paths = { tasks: join(folder, "tasks.jsonl"), store: join(folder, "store") };
    writeFileSync(paths.tasks, tasks.map((task, at) => JSON.stringify({ id: `t${at}`, ...task })).join("\n"));
    const engine = [cleanup.own(await startEngine(script)).url];
    const config = await resolveConfig(COMMANDS.run, undefined, { ...paths, model: MODEL, engine, ...flags });
    const runner = await buildRunner(config, context, { ownsStore: true });
    const ledger = cleanup.own(new Ledger(config.store, "write"));
    const { gateways, info } = await connectGateways(config, context);
    ledger.addRun("bench", {});

    async function play(groups, stages) {
      const results = [];
      const onAttempt = (_, result) => {
        if (result.reward !== 1 || result.session.rows !== 1)
          throw new Error(`an episode ended as ${result.outcome}: ${result.detail}`);
        results.push(result);
      };
      const parts = { runner: { ...runner, ...alter?.(runner) }, gateways, info, ledger, draining, onAttempt, stages };
      await buildScheduler(config, parts).run(groups, cancel);
      if (results.length !== groups.length) throw new Error("an episode was not run");
      return results;
    }
    const groups = planGroups("bench", runner.tasks, { ...sessionSettings(config), n: 1 });
    return await work({ groups, play, config });
  } finally {
    await cleanup.close(console.error);
  }
}

/** `arrive` resolves once it has been called `count` times, or `open` has. */
export function barrier(count) {
  let [arrived, open] = [0, undefined];
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return {
    open,
    opened,
    arrive() {
      if (++arrived === count) open();
      return opened;
    },
  };
}
