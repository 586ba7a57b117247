// A reply in each family's format, and a way to parse one.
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
];

export function segmentsOf(family, text) {
  const anyMarker = new RegExp(`(${family.markers.map((each) => each.replace(/[|[\]]/g, "\\$&")).join("|")})`);
  return text.split(anyMarker).map((piece, at) => ({ isMarker: at % 2 === 1, text: piece }));
}

export function parse(family, segments, { reason = "stop", ...options } = {}) {
  const parser = family.parser({ startsInReasoning: false, tools: TOOLS, ...options });
  const deltas = segments.flatMap((segment) => parser.push(segment));
  const end = parser.end(reason);
  const of = (type) => [...deltas, ...end.deltas].flatMap((delta) => (delta.type === type ? delta.text : [])).join("");
  const calls = end.calls.map((call) => [call.name, call.arguments]);
  return { reasoning: of("reasoning"), text: of("text"), calls, warnings: end.warnings.map(({ code }) => code) };
}
