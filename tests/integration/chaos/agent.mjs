// Asks its questions, and keeps the replies in the file `notes`.
// It reports each whole reply on a socket that no part of Rollcage knows of.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const { task, gateway_url: url } = JSON.parse(Buffer.from(readFileSync(0, "utf8"), "base64"));
const { stream, tries, turns, hasBudget } = JSON.parse(task);
const agent = randomUUID();
const receipts = connect(new URL("receipts", import.meta.url).pathname);

async function ask(messages) {
  const outgoing = request(`${url}/chat/completions`, { method: "POST", agent: false });
  const [response] = await once(outgoing.end(JSON.stringify({ messages, stream })), "response");
  const body = await text(response);
  if (!stream) return JSON.parse(body).choices[0].message.content;
  const choices = [...body.matchAll(/^data: (\{.*)$/gm)].flatMap(([, data]) => JSON.parse(data).choices);
  if (!choices.some((choice) => choice?.finish_reason === "stop")) throw new Error(body);
  return choices.map(({ delta }) => delta.content ?? "").join("");
}

async function insist(messages) {
  for (let left = tries - 1; left > 0; left--) {
    const reply = await ask(messages).catch(() => sleep(500));
    if (reply) return reply;
  }
  return ask(messages);
}

const messages = [];
async function converse(question) {
  // As in a tool's result, the time is another at each attempt.
  messages.push({ role: "user", content: `${new Date().toISOString()} question ${question}` });
  const reply = await insist(messages);
  await new Promise((resolve) => receipts.write(`${JSON.stringify({ agent, reply })}\n`, resolve));
  appendFileSync("notes", `${reply}\n`);
  messages.push({ role: "assistant", content: reply });
}

for (let question = 1; question <= turns; question++) await converse(question);
console.log(JSON.stringify({ agent, notes: readFileSync("notes", "utf8") }));
// Its budget is spent, so this must be refused.
if (hasBudget) await converse(turns + 1);
receipts.destroy();
