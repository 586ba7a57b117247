import { describe, test } from "vitest";
import { ANSWER, expectEpisodes, node, QUOTE, WORK } from "./support.js";

describe.for(["openai", "anthropic", "google"])("the AI SDK on %s", (provider) => {
  const program = (shape) => node(`with-ai-sdk.mjs ${provider} ${shape}`);

  test("calls tools in generateText", () => expectEpisodes(program("tools"), [...WORK, ANSWER]));

  test("calls tools in streamText", () => expectEpisodes(program("streamed"), [...WORK, ANSWER]));

  test("gives an object", () => expectEpisodes(program("typed"), [...WORK, QUOTE]));
});
