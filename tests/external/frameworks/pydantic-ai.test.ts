import { describe, test } from "vitest";
import { toolCall } from "../../support/model.js";
import { ANSWER, expectEpisodes, FORCED, python, QUOTE, WORK } from "./support.js";

describe.for([
  "openai:gpt-6-sol",
  "openai-chat:gpt-5.2",
  "anthropic:claude-sonnet-5-5",
  "google:gemini-3.1-pro-preview",
])("Pydantic AI on %s", (model) => {
  const program = (shape) => python(`with_pydantic_ai.py ${model} ${shape}`);

  test("calls tools", () => expectEpisodes(program("tools"), [...WORK, ANSWER]));

  // For this Claude, its default is native output too.
  const [output, expected] = model.startsWith("anthropic") ? [QUOTE] : [toolCall("final_result", QUOTE), FORCED];
  test("gives a typed output", () => expectEpisodes(program("typed"), [...WORK, output], expected));

  test("gives a native output", () => expectEpisodes(program("native"), [...WORK, QUOTE]));
});
