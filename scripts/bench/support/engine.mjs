// An engine that answers at once, in vLLM's shapes, with 150 tokens that end in a call. Takes "whole" or "tokens".
// After `POST /pace/N`, each stream gets one token every N ms, all in one step as in a real batch.
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { loadModel } from "../../../dist/gateway/model/model.js";
import { MODEL, REPLY_TOKENS, sourceChunks } from "./workload.mjs";

const BYTES_PER_TOKEN = 4;
const isStreamed = process.argv[2] === "tokens";
const { tokenizer } = await loadModel(MODEL, { reasoningHistory: "keep", specialTokens: "text" });

async function replyFrom(source, at) {
  const call = { name: "bash", arguments: JSON.stringify({ command: `sed -n ${at},${at + 60}p src/module.py` }) };
  const end = await tokenizer.encode(
    `\n<tool_call>\n{"name": "bash", "arguments": ${call.arguments}}\n</tool_call><|im_end|>`,
  );
  const start = (await tokenizer.encode(source.replace(/\W+/g, " ").repeat(9))).slice(0, REPLY_TOKENS - end.length);
  const ids = [...start, ...end];
  const logprobs = ids.map((id) => Math.fround(-((id + at) % 997) / 331 - 0.001));
  const texts = ids.map((id) => tokenizer.decode([id]));
  return { call, ids, logprobs, texts, content: tokenizer.decode(start), callFrom: start.length };
}
const replies = await Promise.all(sourceChunks().slice(-200).map(replyFrom));
const someIds = Array.from({ length: 2 ** 20 }, (_, at) => replies[at % 200].ids[at % 97]);
let calls = 0;

const usageOf = (prompt, sampled) => ({
  prompt_tokens: prompt,
  completion_tokens: sampled,
  total_tokens: prompt + sampled,
});

const steps = new EventEmitter().setMaxListeners(0);
let pace;

function setPace(ms) {
  clearInterval(pace);
  pace = ms > 0 ? setInterval(() => steps.emit("step"), ms) : undefined;
}

async function stream(response, events) {
  response.setHeader("content-type", "text/event-stream");
  for (const event of events) {
    if (pace) await once(steps, "step");
    response.write(`data: ${event}\n\n`);
  }
  response.end("data: [DONE]\n\n");
}

function completionChoice({ ids, logprobs, texts }, from, to) {
  const tokens = texts.slice(from, to);
  const token_logprobs = logprobs.slice(from, to);
  const top_logprobs = tokens.map((token, at) => ({ [token]: token_logprobs[at] }));
  return JSON.stringify({
    ...{ index: 0, text: tokens.join(""), finish_reason: to === ids.length ? "stop" : null, stop_reason: null },
    logprobs: { text_offset: tokens.map((_, at) => at), token_logprobs, tokens, top_logprobs },
    prompt_token_ids: null,
    token_ids: ids.slice(from, to),
  });
}

function complete(body, reply, response) {
  // The prompt is echoed as vLLM does it, but never parsed, so that the engine leaves the cores to the gateway.
  const start = body.indexOf('"prompt":') + '"prompt":'.length;
  const prompt = body.subarray(start, body.indexOf("]", start) + 1);
  let length = 1;
  for (let at = 0; at < prompt.length; at++) if (prompt[at] === 44) length++;
  const envelope = `{"id":"cmpl-${calls}","object":"text_completion","created":1,"model":"policy"`;
  const event = (choice, sampled) =>
    `${envelope},"choices":[${choice}],"usage":${JSON.stringify(usageOf(length, sampled))}}`;
  const echoing = (choice) => choice.replace('"prompt_token_ids":null', `"prompt_token_ids":${prompt}`);
  const { ids } = reply;
  if (!isStreamed) {
    const whole = event(echoing(completionChoice(reply, 0, ids.length)), ids.length);
    return response.setHeader("content-type", "application/json").end(whole);
  }
  reply.choices ??= ids.map((_, at) => completionChoice(reply, at, at + 1));
  const events = reply.choices.map((choice, at) => event(at === 0 ? echoing(choice) : choice, at + 1));
  return stream(response, [...events, event("", ids.length)]);
}

const logprobEntry = ({ texts, logprobs }, at) => ({
  token: texts[at],
  logprob: logprobs[at],
  bytes: [...Buffer.from(texts[at])],
  top_logprobs: [],
});

/** The call's arguments are spread over its tokens. */
function chatDelta({ call, callFrom, texts }, at) {
  if (at < callFrom) return { ...(at === 0 && { role: "assistant" }), content: texts[at] };
  const cut = (token) => Math.floor(((token - callFrom) / (texts.length - callFrom)) * call.arguments.length);
  const piece = { arguments: call.arguments.slice(cut(at), cut(at + 1)) };
  const opening = { id: `call_${calls}`, type: "function", function: { name: call.name, ...piece } };
  return { tool_calls: [{ index: 0, ...(at === callFrom ? opening : { function: piece }) }] };
}

function chat(body, reply, response) {
  const { call, ids, content } = reply;
  const length = Math.ceil(body.length / BYTES_PER_TOKEN);
  const withIds = body.includes('"return_token_ids":true') || body.includes('"return_token_ids": true');
  const tokens = (from, to) =>
    withIds && {
      token_ids: ids.slice(from, to),
      logprobs: { content: ids.slice(from, to).map((_, at) => logprobEntry(reply, from + at)) },
    };
  const echo = withIds && { prompt_token_ids: someIds.slice(0, length) };
  const envelope = { id: `chatcmpl-${calls}`, created: 1, model: "policy" };
  if (isStreamed) {
    const event = (_, at) => {
      const finish_reason = at === ids.length - 1 ? "tool_calls" : null;
      const choice = { index: 0, delta: chatDelta(reply, at), logprobs: null, finish_reason, ...tokens(at, at + 1) };
      return JSON.stringify({ object: "chat.completion.chunk", ...envelope, choices: [choice], ...(at === 0 && echo) });
    };
    return stream(response, ids.map(event));
  }
  const message = {
    role: "assistant",
    content,
    tool_calls: [{ id: `call_${calls}`, type: "function", function: call }],
  };
  const choices = [{ index: 0, message, finish_reason: "tool_calls", ...tokens(0, ids.length) }];
  const usage = usageOf(length, ids.length);
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({ object: "chat.completion", ...envelope, choices, usage, ...echo }));
}

const server = createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
  const parts = [];
  await once(
    request.on("data", (part) => parts.push(part)),
    "end",
  );
  const answer = { "/v1/completions": complete, "/v1/chat/completions": chat }[request.url];
  if (answer) return answer(Buffer.concat(parts), replies[calls++ % replies.length], response);
  if (request.url.startsWith("/pace/")) setPace(Number(request.url.slice("/pace/".length)));
  if (request.url === "/tokenize") response.statusCode = 404;
  response.end(JSON.stringify({ data: [{ id: "policy", max_model_len: 2 ** 20 }] }));
}).listen(0, "127.0.0.1", () => console.error(`Serving on http://127.0.0.1:${server.address().port}`));
