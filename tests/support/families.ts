// A reply in each family's format, and a way to parse one.
import { readFileSync } from "node:fs";
import { shippedFamilies } from "../../gateway/model/families/index.js";
import { TEMPLATE } from "./model.js";

export const FAMILIES = await shippedFamilies();
export const familyNamed = (name) => FAMILIES.find((family) => family.name === name);

const properties = {
  path: { type: "string" },
  all: { type: "boolean" },
  size: { type: "integer" },
  tags: { $ref: "#/$defs/tags" },
  limit: { anyOf: [{ type: "string" }, { type: "null" }] },
};
export const TOOLS = [
  { type: "function", function: { name: "ls", parameters: { properties, $defs: { tags: { type: "array" } } } } },
];
export const ARGS = '{"path": "src", "all": false}';

export const xml = (pairs) =>
  `<tool_call>\n<function=ls>\n${pairs.map(([key, value]) => `<parameter=${key}>\n${value}\n</parameter>\n`).join("")}</function>\n</tool_call>`;
export const glm = (pairs, gap = "\n") =>
  `<tool_call>ls${gap}${pairs.map(([key, value]) => `<arg_key>${key}</arg_key>${gap}<arg_value>${value}</arg_value>${gap}`).join("")}</tool_call>`;
export const PAIRS = [
  ["path", "src"],
  ["all", "False"],
];
const deepseek = (body) => `<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>${body}<｜tool▁call▁end｜><｜tool▁calls▁end｜>`;
const tags = (write, pairs) => pairs.map(([key, value]) => `${write(key, value)}\n`).join("");
const dsmlValue = (key, value) =>
  `<｜DSML｜ parameter name="${key}" string="${key !== "all"}">${key === "all" ? "false" : value}</｜DSML｜ parameter>`;
export const dsml = (pairs) =>
  `<｜DSML｜ calls>\n<｜DSML｜ invoke name="ls">\n${tags(dsmlValue, pairs)}</｜DSML｜ invoke>\n</｜DSML｜ calls>`;
const atemValue = (key, value) => `<atem:parameter name="${key}">${value}</atem:parameter>`;
export const atem = (pairs) =>
  ` to=ls<|message|><atem:function_calls>\n<atem:invoke name="ls">\n${tags(atemValue, pairs)}</atem:invoke>\n</atem:function_calls>`;
export const minicpm = (pairs) =>
  `<function name="ls">${pairs.map(([key, value]) => `<param name="${key}">${/[<&\n]/.test(value) ? `<![CDATA[${value}]]>` : value}</param>`).join("")}</function>`;
export const seed = (pairs) =>
  `<seed:tool_call>\n<function=ls>\n${tags((key, value) => `<parameter=${key}>${value}</parameter>`, pairs)}</function>\n</seed:tool_call>`;
export const minimax = (pairs) =>
  `<minimax:tool_call>\n<invoke name="ls">\n${tags((key, value) => `<parameter name="${key}">${value}</parameter>`, pairs)}</invoke>\n</minimax:tool_call>`;
export const analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";

/** The family, and a reply with the reasoning "Hm.", the text "Looking." where the format has room for it, and one call. */
export const REPLIES = [
  ["hermes", `<think>\nHm.\n</think>\n\nLooking.\n<tool_call>\n{"name": "ls", "arguments": ${ARGS}}\n</tool_call>`],
  ["qwen-xml", `<think>\nHm.\n</think>\n\nLooking.\n\n${xml(PAIRS)}`],
  ["glm", `\n<think>Hm.</think>\nLooking.\n${glm(PAIRS)}`],
  ["glm", `<think>Hm.</think>Looking.${glm(PAIRS, "")}`],
  ["llama3", ` {"name": "ls", "parameters": ${ARGS}}`],
  ["llama3", `Looking.<|python_tag|>{"type": "function", "name": "ls", "parameters": ${ARGS}}`],
  ["mistral", `[TOOL_CALLS] [{"name": "ls", "arguments": ${ARGS}, "id": "k3j9x0q2m"}]`],
  ["mistral", `[THINK]Hm.[/THINK]Looking.[TOOL_CALLS]ls[CALL_ID]k3j9x0q2m[ARGS]${ARGS}`],
  ["mistral", `[TOOL_CALLS]ls[ARGS]${ARGS}`],
  ["granite", `<|tool_call|>[{"name": "ls", "arguments": ${ARGS}}]`],
  ["granite", `<think>Hm.</think>Looking.<tool_call>[{"arguments": ${ARGS}, "name": "ls"}]`],
  ["deepseek", `<think>Hm.</think>Looking.${deepseek(`function<｜tool▁sep｜>ls\n\`\`\`json\n${ARGS}\n\`\`\``)}`],
  ["deepseek", deepseek(`ls<｜tool▁sep｜>${ARGS}`)],
  [
    "kimi",
    `<think>Hm.</think>Looking.<|tool_calls_section_begin|><|tool_call_begin|>functions.ls:0<|tool_call_argument_begin|>${ARGS}<|tool_call_end|><|tool_calls_section_end|>`,
  ],
  [
    "gpt-oss",
    `${analysis}<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant<|channel|>commentary to=functions.ls <|constrain|>json<|message|>${ARGS}`,
  ],
  ["gpt-oss", `${analysis} to=functions.ls<|channel|>commentary json<|message|>${ARGS}`],
  [
    "granite",
    `Here is my thought process:\nHm.\nHere is my response:\nLooking.<|tool_call|>[{"name": "ls", "arguments": ${ARGS}}]`,
  ],
  ["granite", `<think>Hm.</think><response>Looking.</response><|tool_call|>[{"name": "ls", "arguments": ${ARGS}}]`],
  ["granite", `[{"name": "ls", "arguments": ${ARGS}}]`],
  ["deepseek-dsml", `<think>Hm.</think>Looking.\n\n${dsml(PAIRS)}`],
  [
    "gemma4",
    '<|channel>thought\nHm.\n<channel|>Looking.<|tool_call>call:ls{path: <|"|>src<|"|>, all: false}<tool_call|>',
  ],
  ["lfm2", "<think>Hm.</think>Looking.<|tool_call_start|>[ls(path='src', all=False)]<|tool_call_end|>"],
  ["lfm2-raw", "<|tool_call_start|>[ls(path='src', all=False)]<|tool_call_end|>"],
  ["olmo3", 'Looking.<function_calls>ls(path="src", all=false)</function_calls>'],
  [
    "inkling",
    `<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>Looking.<|end_message|><|message_model|>ls<|content_invoke_tool_json|>{"name":"ls","args":${ARGS}}<|end_message|>`,
  ],
  [
    "muse",
    ` to=self<|message|>Hm.<|eom|><|start|>assistant to=commentary<|message|>Looking.<|eom|><|start|>assistant${atem(PAIRS)}`,
  ],
  ["laguna", `\nLooking.\n${glm(PAIRS)}\n`],
  ["minicpm", `<think>\nHm.\n</think>\n\nLooking.\n${minicpm(PAIRS)}`],
  ["seed", `<seed:think>Hm.</seed:think>\nLooking.\n\n${seed(PAIRS)}`],
  ["minimax", `<think>\nHm.\n</think>\n\nLooking.\n${minimax(PAIRS)}`],
];

export function parse(family, pieces, { reason = "stop", stopToken, ...options } = {}) {
  const parser = family.parser({ startsInReasoning: false, tools: TOOLS, ...options });
  const deltas = pieces.flatMap((piece) => parser.push(piece));
  const end = parser.end(reason, stopToken);
  const of = (type) => [...deltas, ...end.deltas].flatMap((delta) => (delta.type === type ? delta.text : [])).join("");
  const calls = end.calls.map((call) => [call.name, call.arguments]);
  return { reasoning: of("reasoning"), text: of("text"), calls, warnings: end.warnings.map(({ code }) => code) };
}

/** The worked example of the manual. */
export const EXAMPLE_FAMILY = readFileSync("docs/families.md", "utf8").match(/```yaml\n(.*?)```/s)[1];
export const exampleCall = (name, args) => `<function=${name}>${JSON.stringify(args)}</function>`;
/** Writes calls as that example reads them. */
export const EXAMPLE_TEMPLATE = TEMPLATE.replace(
  String.raw`'<tool_call>\n{"name": "' + c.function.name + '", "arguments": '`,
  "'<function=' + c.function.name + '>'",
).replace(String.raw`}\n</tool_call>`, "</function>");
