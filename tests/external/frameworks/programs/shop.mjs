// What the programs share: two tools, and a typed output.
import { z } from "zod";

export const INSTRUCTIONS = "You work out what an order costs. Use the tools.";

export const TOOLS = {
  get_price: {
    description: "Look up the price of one item, in euros.",
    schema: z.object({ item: z.string() }),
    execute: async ({ item }) => ({ kettle: 14, mug: 5 })[item],
  },
  multiply: {
    description: "Multiply two numbers.",
    schema: z.object({ a: z.number(), b: z.number() }),
    execute: async ({ a, b }) => a * b,
  },
};

export const Quote = z.object({ answer: z.number(), working: z.string() });
