import { InputError } from "../../../common/errors.js";
import { deepseek } from "./deepseek.js";
import type { Family } from "./family.js";
import { glm } from "./glm.js";
import { gptOss } from "./gpt-oss.js";
import { hermes } from "./hermes.js";
import { kimi } from "./kimi.js";
import { llama3 } from "./llama3.js";
import { mistral } from "./mistral.js";
import { qwenXml } from "./qwen-xml.js";
import { THINK, tagged } from "./tagged.js";

/** Any other model: chat and reasoning, with no tool calls. */
export const plain: Family = {
  name: "plain",
  stopTokens: [],
  reasoningClose: "\n</think>\n\n",
  matches: () => true,
  ...tagged({ reasoning: THINK }),
};

/** Several use <tool_call>, so the more particular ones come first. */
export const FAMILIES: readonly Family[] = [qwenXml, glm, gptOss, kimi, deepseek, mistral, hermes, llama3, plain];

export function familyNamed(name: string): Family {
  const family = FAMILIES.find((each) => each.name === name);
  if (family) return family;
  throw new InputError(`--family: ${name} is not one of ${FAMILIES.map((each) => each.name).join(", ")}`);
}
