// Usage: with-ai-sdk.mjs PROVIDER SHAPE < question
import { text } from "node:stream/consumers";
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogle } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, Output, streamText, tool } from "ai";
import { INSTRUCTIONS, Quote, TOOLS } from "./shop.mjs";

// This provider alone reads no address from the environment.
const google = createGoogle({ baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta` });
const MODELS = {
  openai: openai("gpt-6-luna"),
  anthropic: anthropic("claude-haiku-5-5"),
  google: google("gemini-3.1-pro-preview"),
};

const [provider, shape] = process.argv.slice(2);
const call = {
  model: MODELS[provider],
  instructions: INSTRUCTIONS,
  prompt: await text(process.stdin),
  tools: Object.fromEntries(
    Object.entries(TOOLS).map(([name, { schema, ...rest }]) => [name, tool({ inputSchema: schema, ...rest })]),
  ),
  stopWhen: isStepCount(10),
};

if (shape === "streamed") for await (const delta of streamText(call).textStream) process.stdout.write(delta);
else if (shape === "typed")
  console.log((await generateText({ ...call, output: Output.object({ schema: Quote }) })).output);
else console.log((await generateText(call)).text);
