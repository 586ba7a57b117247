// Whole episodes on each family's real template, against `transformers.apply_chat_template`.
import { expect, test } from "vitest";
import { FastBpe } from "../../../gateway/fast/bpe/fast-bpe.js";
import { loadModel } from "../../../gateway/model/model.js";
import { roundTrip } from "../../../gateway/model/round-trip.js";
import { ok, post, startSession, system, user } from "../../support/gateway.js";
import { scratch } from "../../support/scratch.js";
import { DOWNLOADS, python, TEMPLATES, TOOLS_JSON, withTools } from "./support.js";

const SETTINGS = { reasoningHistory: "keep", specialTokens: "text" };
const ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const REST = String.raw`| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const cased = (upper, lower, after) =>
  [`${upper}*${lower}+`, `${upper}+${lower}*`].map((body) => String.raw`[^\r\n\p{L}\p{N}]?${body}${after}`).join("|");
const [UPPER, LOWER] = [String.raw`\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}`, String.raw`\p{Ll}\p{Lm}\p{Lo}\p{M}`];

const QWEN = {
  ranks: `${DOWNLOADS}/qwen.tiktoken`,
  pattern: String.raw`${ENDINGS}|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}${REST}`,
};
const LLAMA = {
  ranks: `${DOWNLOADS}/tokenizer.model`,
  pattern: String.raw`${ENDINGS}|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}${REST}`,
};
const TEKKEN = {
  ranks: `${DOWNLOADS}/tekken.tiktoken`,
  pattern: String.raw`${cased(`[${UPPER}]`, `[${LOWER}]`, "")}|\p{N}${REST.replace(String.raw`[\r\n]*`, String.raw`[\r\n/]*`)}`,
};
const notHan = (letters) => String.raw`[${letters}&&[^\p{Han}]]`;
const KIMI = {
  ...QWEN,
  pattern: String.raw`[\p{Han}]+|${cased(notHan(UPPER), notHan(LOWER), `${ENDINGS}?`)}|\p{N}{1,3}${REST}`,
};

const THINK = "<think> </think>";
const tokens = (vocabulary, bos, eos, others) => ({
  ...vocabulary,
  bos,
  eos,
  specials: [...new Set([bos, eos, ...others.split(" ")])],
});
const TOKENS = {
  qwen: tokens(
    QWEN,
    "<|endoftext|>",
    "<|im_end|>",
    `<|im_start|> <tool_call> </tool_call> <tool_response> </tool_response> ${THINK}`,
  ),
  glm: tokens(
    QWEN,
    "[gMASK]",
    "<|endoftext|>",
    `<sop> <|system|> <|user|> <|assistant|> <|observation|> <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value> ${THINK}`,
  ),
  llama: tokens(
    LLAMA,
    "<|begin_of_text|>",
    "<|eot_id|>",
    "<|start_header_id|> <|end_header_id|> <|eom_id|> <|python_tag|>",
  ),
  mistral: tokens(
    TEKKEN,
    "<s>",
    "</s>",
    "[INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [TOOL_CONTENT] [CALL_ID] [ARGS] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK]",
  ),
  deepseek: tokens(
    QWEN,
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    `<｜User｜> <｜Assistant｜> <｜tool▁sep｜> ${["calls", "call", "outputs", "output"].map((each) => `<｜tool▁${each}▁begin｜> <｜tool▁${each}▁end｜>`).join(" ")} ${THINK}`,
  ),
  kimi: {
    ...tokens(
      KIMI,
      "[BOS]",
      "[EOS]",
      `<|im_end|> <|im_user|> <|im_assistant|> <|im_system|> <|im_middle|> <|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> ${THINK}`,
    ),
    as_tiktoken: true,
  },
  harmony: tokens(
    QWEN,
    "<|startoftext|>",
    "<|return|>",
    "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|>",
  ),
  gemma: tokens(QWEN, "<bos>", "<eos>", "<start_of_turn> <end_of_turn>"),
  phi: tokens(QWEN, "<s>", "<|endoftext|>", "<|system|> <|user|> <|assistant|> <|end|>"),
};

const ARGS = '{"path": "src", "1": 7}';
const twice = (write, separator = "") => [write(0), write(1)].join(separator);
const hermesCalls = twice(() => `<tool_call>\n{"name": "ls", "arguments": ${ARGS}}\n</tool_call>`, "\n");
const xmlCalls = twice(
  () =>
    "<tool_call>\n<function=ls>\n<parameter=path>\nsrc\n</parameter>\n<parameter=1>\n7\n</parameter>\n</function>\n</tool_call>",
  "\n",
);
const glmCalls = (gap) =>
  twice(
    () =>
      `${gap}<tool_call>${["ls", "<arg_key>path</arg_key>", "<arg_value>src</arg_value>", "<arg_key>1</arg_key>", "<arg_value>7</arg_value>", "</tool_call>"].join(gap)}`,
  );
const deepseekCalls = (body, separator) =>
  `<｜tool▁calls▁begin｜>${twice(() => `<｜tool▁call▁begin｜>${body}<｜tool▁call▁end｜>`, separator)}<｜tool▁calls▁end｜><｜end▁of▁sentence｜>`;
const kimiCalls = `<|tool_calls_section_begin|>${twice((at) => `<|tool_call_begin|>functions.ls:${at}<|tool_call_argument_begin|>${ARGS}<|tool_call_end|>`)}<|tool_calls_section_end|><|im_end|>`;
const kimiIds = ["functions.ls:0", "functions.ls:1"];
const mistralIds = ["call00000", "call00001"];

// `calls` and `answer` are replies as the template itself would write them. A follow-up from the user is tried where
// there is an `answer`; other templates rewrite their last reply at that point.
const CASES = [
  {
    template: "qwen2_5",
    family: "hermes",
    tokens: "qwen",
    calls: `Looking.\n${hermesCalls}<|im_end|>`,
    answer: "Done.<|im_end|>",
  },
  { template: "qwen3", family: "hermes", tokens: "qwen", calls: `<think>\nHm.\n</think>\n\n${hermesCalls}<|im_end|>` },
  {
    template: "qwen3_instruct_2507",
    family: "hermes",
    tokens: "qwen",
    calls: `${hermesCalls}<|im_end|>`,
    answer: "Done.<|im_end|>",
  },
  {
    template: "qwen3_thinking_2507",
    family: "hermes",
    tokens: "qwen",
    calls: `Hm.\n</think>\n\n${hermesCalls}<|im_end|>`,
  },
  {
    template: "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    family: "hermes",
    tokens: "qwen",
    tools: TOOLS_JSON.replace('"null"', '"integer"'),
  },
  {
    template: "qwen3_coder",
    family: "qwen-xml",
    tokens: "qwen",
    calls: `${xmlCalls}<|im_end|>`,
    answer: "Done.<|im_end|>",
  },
  {
    template: "qwen3_5_think",
    family: "qwen-xml",
    tokens: "qwen",
    calls: `Hm.\n</think>\n\nLooking.\n\n${xmlCalls}<|im_end|>`,
  },
  {
    template: "qwen3_6",
    family: "qwen-xml",
    tokens: "qwen",
    args: { enable_thinking: false, preserve_thinking: true },
    calls: `${xmlCalls}<|im_end|>`,
    answer: "Done.<|im_end|>",
  },
  {
    template: "glm4moe",
    family: "glm",
    tokens: "glm",
    calls: `\n<think>Hm.</think>\nLooking.${glmCalls("\n")}<|observation|>`,
  },
  {
    template: "glm4moe",
    family: "glm",
    tokens: "glm",
    args: { enable_thinking: false },
    calls: `${glmCalls("\n")}<|observation|>`,
    answer: "\nDone.<|user|>",
  },
  { template: "glm4_7", family: "glm", tokens: "glm", calls: `Hm.</think>${glmCalls("")}<|observation|>` },
  {
    template: "llama3_1",
    family: "llama3",
    tokens: "llama",
    calls: `{"name": "ls", "parameters": ${ARGS}}<|eot_id|>`,
    answer: "Done.<|eot_id|>",
  },
  {
    template: "llama3_2",
    family: "llama3",
    tokens: "llama",
    calls: `{"name": "ls", "parameters": ${ARGS}}<|eot_id|>`,
    answer: "Done.<|eot_id|>",
  },
  {
    template: "mistralai-Mistral-Nemo-Instruct-2407",
    family: "mistral",
    tokens: "mistral",
    ids: mistralIds,
    rows: 2,
    losesSystem: true,
    calls: `[TOOL_CALLS][${twice((at) => `{"name": "ls", "arguments": ${ARGS}, "id": "${mistralIds[at]}"}`, ", ")}]</s>`,
    answer: "Done.</s>",
  },
  {
    template: "Mistral-Small-3.2-24B-Instruct-2506",
    family: "mistral",
    tokens: "mistral",
    ids: mistralIds,
    rows: 2,
    calls: `${twice((at) => `[TOOL_CALLS]ls[CALL_ID]${mistralIds[at]}[ARGS]${ARGS}`)}</s>`,
    answer: "Done.</s>",
  },
  {
    template: "mistral_medium_3_5",
    family: "mistral",
    tokens: "mistral",
    calls: `${twice(() => `[TOOL_CALLS]ls[ARGS]${ARGS}`)}</s>`,
    answer: "Done.</s>",
  },
  {
    template: "deepseekv3_v4",
    family: "deepseek",
    tokens: "deepseek",
    asText: true,
    calls: deepseekCalls(`function<｜tool▁sep｜>ls\n\`\`\`json\n${ARGS}\n\`\`\``, "\n"),
    answer: "Done.<｜end▁of▁sentence｜>",
  },
  {
    template: "deepseekv3_v6",
    family: "deepseek",
    tokens: "deepseek",
    asText: true,
    calls: deepseekCalls(`ls<｜tool▁sep｜>${ARGS}`),
    answer: "Done.<｜end▁of▁sentence｜>",
  },
  {
    template: "moonshotai-Kimi-K2",
    family: "kimi",
    tokens: "kimi",
    ids: kimiIds,
    calls: kimiCalls,
    answer: "Done.<|im_end|>",
  },
  {
    template: "gptoss",
    family: "gpt-oss",
    tokens: "harmony",
    calls: `<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.ls<|channel|>commentary json<|message|>${ARGS}<|call|>`,
  },
  { template: "gemma3", family: "plain", tokens: "gemma", answer: "Done.<end_of_turn>" },
  { template: "phi4_mini", family: "plain", tokens: "phi", answer: "Done.<|end|>" },
];

async function build({ template, tokens: name }) {
  const folder = scratch();
  await python("build", { folder, ...TOKENS[name], template: TEMPLATES.find(({ name }) => name === template).path });
  return folder;
}

/** The history as a user of `transformers` would hold it: with the model's own ids. */
function forPython(given, { ids, losesSystem }) {
  // Such a template shows the system text only while the user's message is the last.
  const [first, second, ...rest] = given;
  const isJoined = losesSystem && given.at(-1).role === "tool";
  const messages = isJoined ? [user(`${first.content}\n\n${second.content}`), ...rest] : given;
  const ours = messages.flatMap(({ tool_calls }) => tool_calls ?? []).map(({ id }) => id);
  const text = JSON.stringify(messages.map((message) => ({ ...message, content: message.content ?? "" })));
  return JSON.parse(ours.reduce((each, id, at) => each.replaceAll(id, ids?.[at] ?? id), text));
}

test.for(CASES)("$template ($family): every prompt has the ids of a full rendering", async (each) => {
  const modelFolder = await build(each);
  const model = await loadModel(modelFolder, SETTINGS);
  expect(model.family.name).toBe(each.family);
  if (each.family !== "plain") expect(await roundTrip(model)).toEqual({ result: "read" });

  const { base_url, script, calls, finish, status } = await startSession({ modelFolder });
  const messages = [system("Be brief."), user("List é and 日本語.")];
  const requests = [];
  const ask = async (reply = each.answer ?? "Done.") => {
    const ends = (events) => Object.assign(events.at(-2).choices[0], { finish_reason: "stop" });
    script({ ids: [...(await model.tokenizer.encode(reply))], finish: "length", tamper: ends });
    const body = (history) =>
      withTools({ messages: history, chat_template_kwargs: each.args }, each.family === "plain" ? "null" : each.tools);
    requests.push(body(forPython(messages, each)));
    messages.push((await ok(post(`${base_url}/chat/completions`, body(messages)))).choices[0].message);
    return messages.at(-1);
  };

  if (each.calls) {
    const { tool_calls, content, reasoning_content = "" } = await ask(each.calls);
    expect(tool_calls.map((call) => call.function)).toEqual(
      Array(each.calls.split("src").length - 1).fill({ name: "ls", arguments: ARGS }),
    );
    expect([reasoning_content, content ?? ""]).toEqual([
      each.calls.match(/Hm\./)?.[0] ?? "",
      each.calls.match(/Looking\./)?.[0] ?? "",
    ]);
    messages.push(...tool_calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: `file "${at}"\n` })));
  }
  const answer = await ask();
  if (each.answer) {
    expect(answer.content).toBe("Done.");
    messages.push(user("Thanks."));
    await ask();
  }

  const expected = await python("prompts", { folder: modelFolder, requests, arguments_as_text: each.asText });
  expect(calls.map(({ prompt }) => model.tokenizer.decode(prompt))).toEqual(
    expected.map((ids) => model.tokenizer.decode(ids)),
  );
  expect(calls.map(({ prompt }) => prompt)).toEqual(expected);
  const saidSo = (await status()).warnings.some(({ code }) => code === "template_not_appendable");
  expect([(await finish()).rows.length, saidSo]).toEqual([each.rows ?? 1, "rows" in each]);
});

test("a tiktoken vocabulary encodes as tiktoken does", async () => {
  const { tokenizer } = await loadModel(
    await build({ template: "moonshotai-Kimi-K2", tokens: "kimi" }),
    SETTINGS,
    {},
    FastBpe.load,
  );
  const text =
    "I'LL parseHTMLDoc 12345 日本語とHanが混ざるtext 🙂👩‍👩‍👧\r\n\n\t  def f(x):  return x**2  \n        é́ ÀB's aaaaaaaaaaaaa ======";
  expect([...(await tokenizer.encode(text))]).toEqual(await python("tiktoken_ids", { ...KIMI, text }));
});
