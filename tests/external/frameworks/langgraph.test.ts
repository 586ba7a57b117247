import { describe, test } from "vitest";
import { toolCall } from "../../support/model.js";
import { ANSWER, expectEpisodes, FORCED, python, QUOTE, WORK } from "./support.js";

describe.for(["openai:gpt-5.5", "anthropic:claude-sonnet-5-5", "google_genai:gemini-3.1-pro-preview"])(
  "LangGraph on %s",
  (model) => {
    const program = (shape) => python(`with_langgraph.py ${model} ${shape}`);

    test("calls tools", () => expectEpisodes(program("tools"), [...WORK, ANSWER]));

    test("gives a response_format", () => expectEpisodes(program("typed"), [...WORK, QUOTE]));

    // It asks for the type in a further call, with no instructions, and of Claude through a tool.
    const output = model.startsWith("anthropic") ? toolCall("Quote", QUOTE) : QUOTE;
    test("gives a response_format from the prebuilt agent", () =>
      expectEpisodes(program("prebuilt-typed"), [...WORK, ANSWER, output], {
        rows: [
          ["branch", null, [0, 1, 2]],
          ["main", "handoff", [3]],
        ],
      }));
  },
);

test("LangGraph gives a response_format through a tool, for a model that it does not know", () =>
  expectEpisodes(python("with_langgraph.py openai:my-model typed"), [...WORK, toolCall("Quote", QUOTE)], FORCED));
