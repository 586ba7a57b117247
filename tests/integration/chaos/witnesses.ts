// The two records that the chaos test judges by: what the engine sampled, and what agents received.
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSocketServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { CONTEXT, listen } from "../../support/engine.js";
import { END, spelled, textOf } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";

const DROPPED_SHARE = 0.03;
const LETTERS = 12;

export const replyLength = (question) => LETTERS + ` gives ${question}`.length + 1;

/** Random letters make each reply unique. After a pause, it goes on from those that the prompt ends with. */
function restOfReply(prompt, random) {
  const text = textOf(prompt);
  const begun = text.split("<|im_start|>assistant\n").at(-1);
  const letters = String.fromCharCode(...Array.from({ length: LETTERS }, () => 97 + 26 * random()));
  const [, question] = [...text.matchAll(/question (\d+)/g)].at(-1);
  return [...spelled(`${letters} gives ${question}`.slice(begun.length)), END];
}

/** A double of vLLM that drops connections. Each logprob names its token in `tokens`. */
export async function startEngine(random) {
  const engine = { version: 0, drops: 0, tokens: new Map(), isDiskFull: () => false };
  const server = createServer(async (request, response) => {
    if (!request.url.startsWith("/v1/completions"))
      return response.end(JSON.stringify({ data: [{ id: "served", max_model_len: CONTEXT }] }));
    const { prompt } = await json(request).catch(() => ({}));
    if (!prompt) return;
    const ids = restOfReply(prompt, random);
    const call = { wasDropped: false };
    const dropAt = random() < DROPPED_SHARE ? Math.floor(random() * ids.length) : -1;
    const send = (event) => response.write(`data: ${JSON.stringify(event)}\n\n`);
    response.setHeader("content-type", "text/event-stream");
    for (const [at, id] of ids.entries()) {
      if (at % 6 === 0) await sleep(40 * random());
      if (response.destroyed) return;
      if (at === dropAt) {
        engine.drops++;
        call.wasDropped = true;
        return response.destroy();
      }
      const logprob = -(engine.tokens.size + 1) / 2 ** 20;
      engine.tokens.set(logprob, { call, prompt, ids, at, version: engine.version, wasDiskFull: engine.isDiskFull() });
      const choice = { text: "", token_ids: [id], logprobs: { token_logprobs: [logprob] } };
      send({
        choices: [{ ...choice, prompt_token_ids: at ? null : prompt, finish_reason: id === END ? "stop" : null }],
      });
    }
    send({ choices: [], usage: { prompt_tokens: prompt.length, completion_tokens: ids.length } });
    response.end("data: [DONE]\n\n");
  });
  return Object.assign(engine, { url: await listen(server) });
}

/** Gives the flags for the agent, and the list that its receipts come to. */
export async function startReceipts() {
  const folder = scratch({ "agent.mjs": readFileSync(new URL("agent.mjs", import.meta.url)) });
  const receipts = [];
  const server = createSocketServer((input) =>
    createInterface({ input })
      .on("line", (line) => receipts.push(JSON.parse(line)))
      .on("error", () => undefined),
  );
  await once(server.listen({ path: join(folder, "receipts"), writableAll: true }), "listening");
  onTestFinished(() => void server.close());
  chmodSync(folder, 0o755);
  const flags = ["--mount", `${folder}:/opt/chaos`, "--agent-command", "/rollcage/bin/node /opt/chaos/agent.mjs"];
  return { receipts, flags };
}
