// A double of vLLM's /v1/completions that answers from a script, and remembers what it was sent.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { END, textOf, unmerged } from "./model.js";

export const CONTEXT = 400_000;

export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections?.());
  return `http://127.0.0.1:${server.address().port}`;
}

/** A promise that the test resolves, to hold the engine at a chosen point. */
export function gate() {
  let open: () => void;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(opened, { open });
}

/**
 * A reply is its text, or `{text | ids, finish, status, holdHeaders, hold, holdAt, tamper}`. `hold` is awaited before
 * token `holdAt`, and `tamper` can change the events. Replies come from `queue`, and then from `policy(promptText)`.
 */
export async function startEngine(policy = () => "unscripted", context = CONTEXT) {
  const queue = [];
  const calls = [];
  let sampled = 0;
  const server = createServer(async (request, response) => {
    if (request.url.startsWith("/v1/models"))
      return response.end(JSON.stringify({ data: [{ id: "served", max_model_len: context }] }));
    if (!request.url.startsWith("/v1/completions"))
      return response.writeHead(request.url.startsWith("/health") ? 200 : 404).end();
    const body = await json(request);
    const call = { body, prompt: body.prompt, ids: [], logprobs: [], dropped: false };
    calls.push(call);
    response.once("close", () => {
      call.dropped = !response.writableFinished;
    });
    const scripted = queue.shift() ?? (await policy(textOf(body.prompt)));
    const plan = typeof scripted === "string" ? { text: scripted } : scripted;
    await plan.holdHeaders;
    if (plan.status) return response.writeHead(plan.status).end('{"error": {"message": "scripted failure"}}');

    const { finish = "stop", holdAt = 0, tamper = () => {} } = plan;
    const whole = [...(plan.ids ?? unmerged(plan.text)), ...(finish === "stop" ? [END] : [])];
    call.ids = whole.slice(0, body.max_tokens);
    // Each logprob names its token, so a row can be traced back to what was really sampled.
    call.logprobs = call.ids.map(() => -++sampled / 2 ** 20);
    const events = call.ids.map((id, at) => ({
      choices: [
        {
          text: "",
          token_ids: [id],
          logprobs: { token_logprobs: [call.logprobs[at]] },
          prompt_token_ids: at ? null : body.prompt,
        },
      ],
    }));
    events.at(-1).choices[0].finish_reason = call.ids.length < whole.length ? "length" : finish;
    events.push({ choices: [], usage: { prompt_tokens: body.prompt.length, completion_tokens: call.ids.length } });
    tamper(events);

    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    for (const [at, event] of events.entries()) {
      if (at === holdAt) await plan.hold;
      response.write(`data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`);
    }
    response.end("data: [DONE]\n\n");
  });
  return { url: await listen(server), calls, script: (...replies) => queue.push(...replies) };
}

/**
 * Checks "exact" and "once" against the engine's own memory, and gives the indexes of the calls that are trained.
 * It shares no code with the gateway's audit.
 */
export function trainedCalls(rows, calls) {
  const byFirstLogprob = new Map(calls.map((call, index) => [call.logprobs[0], index]));
  const trained = [];
  for (const row of rows) {
    const expectedMask = row.response_ids.map(() => 0);
    const expectedLogprobs = row.response_ids.map(() => 0);
    row.response_logprobs.forEach((logprob, at) => {
      if (!byFirstLogprob.has(logprob)) return;
      const { prompt, ids, logprobs } = calls[byFirstLogprob.get(logprob)];
      expect([...row.prompt_ids, ...row.response_ids.slice(0, at + ids.length)].join()).toBe(
        [...prompt, ...ids].join(),
      );
      expectedMask.fill(1, at, at + ids.length);
      expectedLogprobs.splice(at, ids.length, ...logprobs);
      trained.push(byFirstLogprob.get(logprob));
    });
    expect(row.response_mask.join()).toBe(expectedMask.join());
    expect(row.response_logprobs.join()).toBe(expectedLogprobs.join());
  }
  expect(new Set(trained).size, "a reply is trained twice").toBe(trained.length);
  return trained.sort((a, b) => a - b);
}
