// Each family's parser, on replies as its models write them.
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { Pattern } from "../../../gateway/model/families/pattern.js";
import { anyOf } from "../../../gateway/model/tokenizer.js";
import {
  ARGS,
  analysis,
  atem,
  FAMILIES,
  familyNamed,
  glm,
  minicpm,
  minimax,
  PAIRS,
  parse,
  REPLIES,
  seed,
  xml,
} from "../../support/families.js";

const read = (name, text, options) => parse(familyNamed(name), [text], options);

describe.each(REPLIES)("%s: %j", (name, reply) => {
  const said = { reasoning: reply.match(/Hm\./)?.[0] ?? "", text: reply.match(/Looking\./)?.[0] ?? "" };

  test("is read", () => expect(read(name, reply)).toEqual({ ...said, calls: [["ls", ARGS]], warnings: [] }));

  test("cut short, it makes no call and shows none of it", () => {
    const cut = reply.slice(0, reply.indexOf("src"));
    expect(read(name, cut, { reason: "length" })).toEqual({ ...said, calls: [], warnings: ["truncated_tool_call"] });
  });

  test("malformed, or with no tools offered, its call is text", () => {
    const broken = reply.replace(/(src\S*),|<\/function>|<arg_key>|<(?:atem:|｜DSML｜ )?param\w* name/, "$1");
    expect(read(name, broken)).toMatchObject({
      text: expect.stringContaining("src"),
      calls: [],
      warnings: ["malformed_tool_call"],
    });
    expect(read(name, reply, { tools: [] })).toMatchObject({
      text: expect.stringContaining("src"),
      calls: [],
      warnings: [],
    });
  });
});

test.each(FAMILIES.map((family) => [family.name, family]))(
  "%s gives the same result however the stream is cut",
  (name, family) => {
    const whole = REPLIES.filter(([each]) => each === name).map(([, reply]) => reply);
    const fragments = [
      ...whole,
      ...whole.flatMap((reply) => reply.split(new RegExp(anyOf(family.markers)))),
      ...family.markers,
    ];
    const reply = fc.array(fc.constantFrom(...fragments, "\n", " ", "\n\n ", "word", "{", "é"), { maxLength: 8 });
    const options = fc.record({ startsInReasoning: fc.boolean(), reason: fc.constantFrom("stop", "length") });
    fc.assert(
      fc.property(reply, options, fc.array(fc.nat(5), { minLength: 1 }), (pieces, chosen, sizes) => {
        const cut = [];
        for (let rest = pieces.join(""); rest; rest = rest.slice(cut.at(-2).length))
          cut.push(rest.slice(0, sizes[(cut.length / 2) % sizes.length] + 1), "");
        expect(parse(family, cut, chosen)).toEqual(parse(family, [pieces.join("")], chosen));
      }),
      { seed: 11, numRuns: 400 },
    );
  },
);

describe.each([
  ["qwen-xml", xml],
  ["glm", glm],
  ["muse", atem],
  ["minicpm", minicpm],
  ["seed", seed],
  ["minimax", minimax],
])("fault 12: in %s, a value's type comes from the schema alone", (name, write) => {
  test.each([
    ["path", "    indented\n", '"    indented\\n"'],
    ["path", "\n\nblank lines\n\n", '"\\n\\nblank lines\\n\\n"'],
    ["path", "007", '"007"'],
    ["path", "null", '"null"'],
    ["path", '{"a": 1}', '"{\\"a\\": 1}"'],
    ["path", "", '""'],
    ["path", "a</parameter> b</arg_value> </function> c", '"a</parameter> b</arg_value> </function> c"'],
    ["size", "12345678901234567891", "12345678901234567891"],
    ["size", "007", '"007"'],
    ["all", "true", "true"],
    ["tags", '["a", 1.0]', '["a", 1.0]'],
    ["tags", "['a.py', {'b': True}]", '["a.py", {"b": true}]'],
    ["path", "['a.py']", `"['a.py']"`],
    ["limit", "None", "null"],
    ["limit", "12", '"12"'],
    ["unknown", "12", '"12"'],
  ])("%s = %j", (key, value, json) => {
    expect(read(name, write([[key, value]])).calls).toEqual([["ls", `{"${key}": ${json}}`]]);
  });
});

test.each([
  ["qwen-xml", xml(PAIRS).replace("</parameter>\n", "")],
  ["qwen-xml", xml(PAIRS).replace("</parameter>\n", "</parameter>\n</parameter>\n")],
  [
    "qwen-xml",
    xml(PAIRS).replace("</function>", "</function>\n<function=ls>\n<parameter=path>\nb\n</parameter>\n</function>"),
  ],
  ["glm", glm(PAIRS).replace("</arg_value>", "")],
  ["glm", glm(PAIRS).replace("</arg_value>", "</arg_value></arg_value>")],
  ["qwen-xml", `<think>${xml(PAIRS)}`],
  ...Object.entries({ "qwen-xml": xml, seed, minimax, muse: atem }).map(([name, write]) => [
    name,
    write(PAIRS)
      .replace(/<\/(atem:)?parameter>/, "")
      .replaceAll("\n<", "\n  <"),
  ]),
])("fault 12: a slip in %s never ends up inside a value: %j", (name, reply) => {
  expect(read(name, reply)).toMatchObject({ calls: [], warnings: ["malformed_tool_call"] });
});

test.each([
  [
    "qwen-xml",
    xml([["path", "a"]])
      .replaceAll("\n", "")
      .replace("</parameter>", ""),
    xml(PAIRS).replaceAll("\n", ""),
  ],
  ["minicpm", minicpm([["path", "<"]]).replace("]]>", ""), minicpm(PAIRS).replace("src", "<![CDATA[src]]>")],
])("in %s, a value that is left open does not take in the next call", (name, slip, call) => {
  expect(read(name, slip + call)).toMatchObject({
    text: slip,
    calls: [["ls", ARGS]],
    warnings: ["malformed_tool_call"],
  });
});

test.each([
  ["mistral", '[TOOL_CALLS]ls[ARGS]{"tags": {"a": 1}}, "path": "src"}'],
  ["mistral", '[TOOL_CALLS]ls[ARGS]{"path": "echo "}" > a"}'],
  ["llama3", '{"name": "ls", "parameters": {"path": "src"}, "all": false}}'],
])("in %s, a bracket that closes too early makes no call: %j", (name, reply) => {
  for (const pieces of [[reply], [...reply]])
    expect(parse(familyNamed(name), pieces)).toMatchObject({
      text: reply,
      calls: [],
      warnings: ["malformed_tool_call"],
    });
});

test.each([
  ["llama3", `{"name": "ls", "parameters": ${ARGS}}`, "; "],
  ["granite", `[{"name": "ls", "arguments": ${ARGS}}]`, "\n"],
])("in %s, a further call with no opener is counted as malformed", (name, call, gap) => {
  expect(read(name, call + gap + call)).toMatchObject({ calls: [["ls", ARGS]], warnings: ["malformed_tool_call"] });
});

test.each([
  ["lfm2-raw", "ls(path='a',limit='b')", [{ path: "a", limit: "b" }]],
  ["lfm2-raw", "ls(\n  path = 'it's' ,\n  limit = 'it's',\n)", [{ path: "it's", limit: "it's" }]],
  ["lfm2-raw", "ls(path='a'),ls(path='b')", [{ path: "a" }, { path: "b" }]],
  ["lfm2-raw", "ls(path='print(f('a'), g('b', end=''))')", [{ path: "print(f('a'), g('b', end=''))" }]],
  ["lfm2-raw", "ls(path='a', other='b')", [{ path: "a", other: "b" }]],
  [
    "lfm2",
    'ls(path="""a\n"b"\t\\"""<|tool_call_end|>""", limit="")',
    [{ path: 'a\n"b"\t"""<|tool_call_end|>', limit: "" }],
  ],
  ["lfm2", "ls(tags=[\n'a',\n{'b': 1,},\n])", [{ tags: ["a", { b: 1 }] }]],
])("%s reads Python as it is meant: %j", (name, calls, meant) => {
  const reply = read(name, `<|tool_call_start|>[${calls}]<|tool_call_end|>`);
  expect(reply.calls.map(([, written]) => JSON.parse(written))).toEqual(meant);
});

test.each(REPLIES)("%s keeps its own markers inside a value: %j", (name, reply) => {
  // Gemma's token for a quote cannot stand in a string.
  for (const marker of familyNamed(name).markers.filter((each) => !each.includes('"'))) {
    const path = `a${marker}b`;
    const { calls, warnings } = read(name, reply.replace("src", name === "minicpm" ? `<![CDATA[${path}]]>` : path));
    expect({ calls, warnings }).toEqual({ calls: [["ls", ARGS.replace("src", path)]], warnings: [] });
  }
});

test.each([
  ["mistral", `[TOOL_CALLS]ls[ARGS]${ARGS}`],
  ["mistral", `[TOOL_CALLS][{"name": "ls", "arguments": ${ARGS}}]`],
  ["granite", `<|tool_call|>[{"name": "ls", "arguments": ${ARGS}}]`],
  ["llama3", `{"name": "ls", "parameters": ${ARGS}}`],
])("in %s, words after a call that has no closer are text: %j", (name, call) => {
  expect(read(name, `${call}That {lists} it.`)).toMatchObject({
    text: "That {lists} it.",
    calls: [["ls", ARGS]],
    warnings: [],
  });
});

describe("a value's type is found wherever the schema has it", () => {
  const having = (type, more) => ({ properties: { size: { type }, ...more } });
  const branch = (mode, type) => having(type, { mode: { const: mode } });

  test.each([
    [{ oneOf: [having("integer"), { properties: {} }] }, 3],
    [{ allOf: [{ $ref: "#/$defs/a" }], $defs: { a: having("number") } }, 3],
    [{ additionalProperties: { type: "integer" } }, 3],
    [{ anyOf: [branch("a", "integer"), branch("b", "string")] }, 3],
    [{ anyOf: [branch("b", "integer"), branch("a", "string")] }, "3"],
  ])("%j", (parameters, size) => {
    const tools = [{ type: "function", function: { name: "ls", parameters } }];
    const [[, written]] = read("qwen-xml", xml(Object.entries({ mode: "a", size: 3 })), { tools }).calls;
    expect(JSON.parse(written)).toEqual({ mode: "a", size });
  });
});

test.each(REPLIES)("%s searches a long value a few times, and not once for each token: %j", (name, reply) => {
  const path = "if (a[0] < b) { f(x); } ".repeat(400);
  const { searchSoFar } = Pattern.prototype;
  let searched = 0;
  // A spy would keep every text.
  Pattern.prototype.searchSoFar = function (text, from) {
    searched += text.length - from;
    return searchSoFar.call(this, text, from);
  };
  onTestFinished(() => Object.assign(Pattern.prototype, { searchSoFar }));
  const { calls } = parse(familyNamed(name), reply.replace("src", path).match(/.{1,4}/gs));
  expect(calls).toEqual([["ls", ARGS.replace("src", path)]]);
  expect(searched).toBeLessThan(20 * path.length);
});

test("Llama's second call is text, since its template has room for one", () => {
  const call = `<|python_tag|>{"name": "ls", "parameters": ${ARGS}}`;
  expect(read("llama3", call + call)).toMatchObject({
    calls: [["ls", ARGS]],
    text: call,
    warnings: ["malformed_tool_call"],
  });
});

test("a Llama answer that is JSON, and no call, is text", () => {
  for (const reason of ["stop", "length"])
    expect(read("llama3", '{"total": 3}\n', { reason })).toEqual({
      reasoning: "",
      text: '{"total": 3}\n',
      calls: [],
      warnings: [],
    });
});

test("a loop of calls that leave their bracket open is read again a few times, and not once for each", () => {
  const [open, good] = ['[TOOL_CALLS]ls[ARGS]{"path": "src"', `[TOOL_CALLS]ls[ARGS]${ARGS}`];
  expect(read("mistral", open.repeat(3) + good)).toMatchObject({ text: open.repeat(3), calls: [["ls", ARGS]] });
  const { text, warnings } = read("mistral", open.repeat(300));
  expect([text, warnings.length]).toEqual([open.repeat(300), 17]);
});

test("Mistral's calls follow one another", () => {
  expect(read("mistral", "[TOOL_CALLS]ls[ARGS]{}[TOOL_CALLS]pwd[ARGS]{}").calls.map(([name]) => name)).toEqual([
    "ls",
    "pwd",
  ]);
});

test.each(["analysis Hm.", "commentary to=functions.ls"])("gpt-oss's header ends with its message: %j", (header) => {
  const reply = `<|channel|>${header}<|end|><|start|>assistant<|channel|>final<|message|>{}`;
  expect(read("gpt-oss", reply)).toMatchObject({ reasoning: "", text: "{}", calls: [] });
});

test("gpt-oss's final message is the text", () => {
  expect(read("gpt-oss", `${analysis}<|channel|>final<|message|>One file.`)).toMatchObject({
    reasoning: "Hm.",
    text: "One file.",
  });
});
