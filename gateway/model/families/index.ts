import { InputError } from "../../../common/errors.js";
import type { Family } from "./family.js";
import { gptOss } from "./gpt-oss.js";
import { deepseek, granite, hermes, kimi, llama3, mistral } from "./json-calls.js";
import { THINK, tagged } from "./tagged.js";
import { glm, qwenXml } from "./xml-calls.js";

/** Any other model: chat and reasoning, with no tool calls. */
export const plain: Family = {
  name: "plain",
  stopTokens: [],
  reasoningClose: "\n</think>\n\n",
  matches: () => true,
  ...tagged({ reasoning: THINK }),
};

/** Several use <tool_call>, so the more particular ones come first. */
export const FAMILIES: readonly Family[] = [
  qwenXml,
  glm,
  gptOss,
  kimi,
  deepseek,
  mistral,
  granite,
  hermes,
  llama3,
  plain,
];

export function familyNamed(name: string): Family {
  const family = FAMILIES.find((each) => each.name === name);
  if (family) return family;
  throw new InputError(`--family: ${name} is not one of ${FAMILIES.map((each) => each.name).join(", ")}`);
}
