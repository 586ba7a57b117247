// Talks until its conversation has as many tokens as its argument says.
import { readFileSync } from "node:fs";

const WORDS = "parser bracket module token depth result value error nested import return".split(" ");
const { gateway_url: url } = JSON.parse(Buffer.from(readFileSync(0, "utf8"), "base64"));
const messages = [];
for (let tokens = 0; tokens < Number(process.argv[2]); ) {
  const words = Array.from({ length: 490 }, () => WORDS[Math.floor(Math.random() * WORDS.length)]);
  messages.push({ role: "user", content: words.join(" ") });
  const reply = await fetch(`${url}/chat/completions`, { method: "POST", body: JSON.stringify({ messages }) });
  const { choices, usage } = await reply.json();
  messages.push(choices[0].message);
  tokens = usage.total_tokens;
}
