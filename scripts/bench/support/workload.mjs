// An agent's side of the benchmarks: each turn adds a tool result of source code that no session has sent before.
// It runs in sandboxes too, so it imports no package.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { join, resolve } from "node:path";

export const MODEL = resolve(".venv/bench/qwen3");
export const REPLY_TOKENS = 150;
const CHUNK_CHARS = 2048;
const SYSTEM = "You are a careful engineer. Use the shell to read the project, and then mend it.";
const TASK = "Find out why the parser rejects nested brackets, and fix it.";
const BASH = {
  name: "bash",
  description: "Run a command in the project's folder.",
  parameters: { type: "object", properties: { command: { type: "string" } }, required: ["command"] },
};

const agent = new Agent({ keepAlive: true, timeout: 60_000 });
export const closeConnections = () => agent.destroy();

/** By a clock that all processes share. */
export const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

/** Python's standard library, in pieces that all differ. */
export function sourceChunks() {
  const script = "import sysconfig; print(sysconfig.get_path('stdlib'), end='')";
  const library = execFileSync(".venv/bench/bin/python", ["-c", script], { encoding: "utf8" });
  const isOwn = (name) =>
    name.endsWith(".py") && !/^(test|site-packages|dist-packages|encodings|pydoc_data)\//.test(name);
  const names = readdirSync(library, { recursive: true }).filter(isOwn).sort();
  const text = names.map((name) => readFileSync(join(library, name), "utf8")).join("");
  const count = Math.floor(text.length / CHUNK_CHARS);
  return [...new Set(Array.from({ length: count }, (_, at) => text.slice(at * CHUNK_CHARS, (at + 1) * CHUNK_CHARS)))];
}

export const send = (url, body, headers = {}) =>
  new Promise((resolve, reject) => {
    const options = { method: "POST", agent, headers: { "content-type": "application/json", ...headers } };
    const read = (response) => {
      const parts = [];
      response.on("data", (part) => parts.push(part)).on("error", reject);
      response.on("end", () => resolve({ status: response.statusCode, text: Buffer.concat(parts).toString() }));
    };
    request(url, options, read).on("error", reject).end(body);
  });

export async function post(url, body, headers) {
  const { status, text } = await send(url, body, headers);
  if (status !== 200) throw new Error(`${url} answered ${status}: ${text.slice(0, 300)}`);
  return text;
}

function collectChat(text) {
  const deltas = [...text.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data).choices[0]?.delta ?? {});
  const content = deltas.map((delta) => delta.content ?? "").join("");
  const pieces = deltas.flatMap((delta) => delta.tool_calls ?? []);
  const [{ id, type, function: first }] = pieces;
  const call = { name: first.name, arguments: pieces.map((piece) => piece.function.arguments).join("") };
  return { role: "assistant", content, tool_calls: [{ id, type, function: call }] };
}

const chat = (stream) => ({
  route: "/chat/completions",
  opening: [
    { role: "system", content: SYSTEM },
    { role: "user", content: TASK },
  ],
  fields: { tools: [{ type: "function", function: BASH }], stream },
  follow(text, result) {
    const reply = stream ? collectChat(text) : JSON.parse(text).choices[0].message;
    return [reply, { role: "tool", tool_call_id: reply.tool_calls[0].id, content: result }];
  },
});

export const DIALECTS = {
  chat: chat(false),
  streamedChat: chat(true),
  messages: {
    route: "/messages",
    opening: [{ role: "user", content: TASK }],
    fields: {
      system: SYSTEM,
      max_tokens: 4096,
      tools: [{ name: BASH.name, description: BASH.description, input_schema: BASH.parameters }],
    },
    follow(text, result) {
      const { role, content } = JSON.parse(text);
      return [
        { role, content },
        { role: "user", content: [{ type: "tool_result", tool_use_id: content.at(-1).id, content: result }] },
      ];
    },
  },
  responses: {
    route: "/responses",
    list: "input",
    opening: [{ role: "user", content: TASK }],
    fields: { instructions: SYSTEM, tools: [{ type: "function", ...BASH }] },
    follow(text, result) {
      const { output } = JSON.parse(text);
      return [...output, { type: "function_call_output", call_id: output.at(-1).call_id, output: result }];
    },
  },
  gemini: {
    route: "/models/policy:generateContent",
    list: "contents",
    opening: [{ role: "user", parts: [{ text: TASK }] }],
    fields: { systemInstruction: SYSTEM, tools: [{ functionDeclarations: [BASH] }] },
    follow(text, result) {
      const { content } = JSON.parse(text).candidates[0];
      const { id, name } = content.parts.at(-1).functionCall;
      return [content, { role: "user", parts: [{ functionResponse: { id, name, response: { output: result } } }] }];
    },
  },
};

/** It keeps its history as bytes, so that the client costs little. */
export class Conversation {
  constructor(baseUrl, dialect = DIALECTS.chat) {
    this.url = baseUrl + dialect.route;
    this.dialect = dialect;
    this.promptTokens = 0;
    const opening = { model: "policy", [dialect.list ?? "messages"]: dialect.opening };
    this.parts = [Buffer.from(JSON.stringify(opening).slice(0, -"]}".length))];
    this.end = Buffer.from(`],${JSON.stringify(dialect.fields).slice(1)}`);
  }

  get body() {
    return Buffer.concat([...this.parts, this.end]);
  }

  /** Calls the model, and answers its call with this result. */
  async turn(result) {
    this.reply = await post(this.url, this.body);
    this.promptTokens = Number(this.reply.match(/"prompt_tokens":(\d+)/)?.[1]);
    this.parts.push(this.answered(result));
  }

  replaceResult(result) {
    this.parts.splice(-1, 1, this.answered(result));
  }

  answered(result) {
    return Buffer.from(`,${JSON.stringify(this.dialect.follow(this.reply, result)).slice(1, -1)}`);
  }
}
