// Usage: with-agents-sdk.mjs SHAPE < question
import { text } from "node:stream/consumers";
import { Agent, run, tool } from "@openai/agents";
import { INSTRUCTIONS, Quote, TOOLS } from "./shop.mjs";

const [shape] = process.argv.slice(2);
const sales = new Agent({
  name: "sales",
  handoffDescription: "Knows the prices",
  instructions: INSTRUCTIONS,
  tools: Object.entries(TOOLS).map(([name, { schema, ...rest }]) => tool({ name, parameters: schema, ...rest })),
  outputType: shape.startsWith("typed") ? Quote : "text",
});
const triage = Agent.create({ name: "triage", instructions: "Choose who should answer.", handoffs: [sales] });

const result = await run(shape.endsWith("handoff") ? triage : sales, await text(process.stdin));
console.log(result.finalOutput);
