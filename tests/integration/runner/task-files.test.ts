import { execFileSync, spawn } from "node:child_process";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { csvRows } from "../../../common/rows/csv.js";
import { jsonRows } from "../../../common/rows/json.js";
import { yamlRows } from "../../../common/rows/yaml.js";
import { decodeText } from "../../../common/text-file.js";
import { loadTasks, readExclusions } from "../../../runner/loaders/load.js";
import { readTasks } from "../../../src/app/tasks.js";
import { logged } from "../../support/log.js";
import { gradedBy, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

const saved = (name, content) => join(scratch({ [name]: content }), name);
const load = (name, content) => loadTasks(saved(name, content));

const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
const cellOf = (value) => quoted(typeof value === "object" ? JSON.stringify(value) : String(value ?? ""));
const columnsOf = (rows) => [...new Set(rows.flatMap(Object.keys))];
const csv = (rows, delimiter = ",") =>
  [columnsOf(rows), ...rows.map((row) => columnsOf(rows).map((name) => cellOf(row[name])))]
    .map((cells) => `${cells.join(delimiter)}\n`)
    .join("");
const parquet = (rows) => {
  const columnData = columnsOf(rows).map((name) => ({ name, data: rows.map((row) => row[name] ?? null) }));
  return Buffer.from(parquetWriteBuffer({ columnData, rowGroupSize: 1 }));
};
const crlf = (text) => text.replaceAll("\n", "\r\n");

const rows = [
  task({ id: "7", prompt: 'Say "é, 日本";\n\tthen [stop]\\', files: { "a.py": "x\n" }, agent_timeout_s: 1.5 }),
  task({ id: "9007199254740993", cache_setup: true, network: ["setup"] }),
];
const clean = () => load("t.jsonl", jsonl(rows));

test.each([
  ["t.json", JSON.stringify(rows)],
  ["t.json", JSON.stringify({ tasks: rows }, null, 2)],
  ["t.json", rows.map((row) => JSON.stringify(row, null, 2)).join("\n")],
  ["t.jsonl", jsonl(rows).replaceAll("\n", "\r")],
  ["t.jsonl", jsonl(rows).replace('"9007199254740993"', '9007199254740993, "setup": NaN')],
  ["t.jsonl", jsonl(rows.map((row) => ({ ...row, grader: JSON.stringify(row.grader), other: null })))],
  [
    "t.jsonl",
    jsonl(
      rows.map((row) => ({ ...row, files: { ...row.files, b: null }, ...gradedBy("test -f done", { match: null }) })),
    ),
  ],
  ["t.jsonl.gz", gzipSync(jsonl(rows))],
  ["t.yaml", stringify(rows)],
  ["t.yaml", `# Ours\n${stringify({ tasks: rows })}`],
  ["t.yml", crlf(rows.map((row) => `---\n${stringify(row)}`).join(""))],
  ["yaml", stringify(rows)],
  ["t.csv", csv(rows)],
  ["t.csv", `\uFEFFsep=;\r\n${crlf(csv(rows, ";"))};;;\r\n`],
  ["t.csv", `Tasks, draft 2;;\n\n${csv(rows, ";").replace("id;prompt", "ID;Prompt")}`],
  [
    "t.csv",
    csv(
      rows.map(({ grader, ...row }, at) => ({
        "": at,
        ...row,
        "grader.kind": grader.kind,
        "grader.command": grader.command,
      })),
    ),
  ],
  [
    "t.csv",
    csv(rows)
      .replace('"7"', "7.0")
      .replace(cellOf(["setup"]), "['setup']")
      .replace('"true"', "True"),
  ],
  ["t.csv", csv(rows, ", ")],
  ["t.txt", Buffer.from(`\uFEFF${crlf(csv(rows, "\t"))}`, "utf16le")],
  ["t.tsv.gz", gzipSync(csv(rows, "\t"))],
  [
    "parquet",
    parquet([
      { ...rows[0], id: 7n },
      { ...rows[1], id: 9007199254740993n, agent_timeout_s: Number.NaN },
    ]),
  ],
])("%s (%#) reads like a clean file", async (name, content) =>
  expect(await load(name, content)).toEqual(await clean()),
);

test("a pipe is read", async () => {
  const pipe = join(scratch(), "pipe");
  execFileSync("mkfifo", [pipe]);
  spawn("cp", [saved("t.csv", csv(rows)), pipe]);
  expect(await loadTasks(pipe)).toEqual(await clean());
});

test("YAML keeps the spelling of ids and answers, and follows anchors", async () => {
  const text = `- &first {id: 007, prompt: p, grader: {kind: answer, match: exact, expected: [1.10]}}\n- {<<: *first, id: 1.10}`;
  const grader = { expected: ["1.10"] };
  expect(await load("t.yaml", text)).toMatchObject([
    { id: "007", grader },
    { id: "1.10", grader },
  ]);
});

test("a cell with both kinds of line end keeps them", async () => {
  const setup = "patch <<E\n-a\r\n+b\r\nE";
  const text = `id,prompt,grader,setup\r\nt,p,${cellOf(task().grader)},${quoted(setup)}\r\n`;
  expect(await load("t.csv", text)).toMatchObject([{ setup }]);
});

test.each([
  ["JSON lines", jsonRows, jsonl],
  ["a JSON array", jsonRows, (values) => JSON.stringify(values, null, 1)],
  ["YAML", yamlRows, (values) => values.map((value) => `---\n${stringify(value)}`).join("")],
  ["CSV", csvRows, csv],
])("%s gives the same rows and lines wherever its bytes are cut", (_, reader, write) => {
  const cell = fc.string({ unit: fc.constantFrom(..."a é🙂\n\\\",:[]{}#'"), minLength: 1 }).map((text) => `x${text}`);
  async function read(text, size) {
    const bytes = Buffer.from(text);
    const cuts = Array.from({ length: bytes.length / size + 1 }, (_, at) => bytes.subarray(at * size, (at + 1) * size));
    const found = [];
    for await (const row of reader(decodeText(cuts, "t"), "t", text)) found.push(row);
    return found;
  }
  const tables = fc.array(fc.record({ a: cell, b: cell }), { minLength: 1 });
  const property = fc.asyncProperty(tables, fc.integer({ min: 1, max: 40 }), async (values, size) => {
    const found = await read(crlf(write(values)), size);
    expect(found.map(({ value }) => value)).toEqual(values);
    expect(found).toEqual(await read(write(values), 1e6));
  });
  return fc.assert(property, { seed: 1, numRuns: 40 });
});

const bad = [rows[0], task({ id: "b", workdir: "repo" })];
const many = Array.from({ length: 3000 }, (_, id) => task({ id }));
test.each([
  ["t.csv", crlf(csv(bad)), "t.csv:4: workdir: must be an absolute path"],
  ["t.yaml", `# Ours\n${stringify([task(), bad[1]])}`, "t.yaml:7: workdir:"],
  ["t.json", JSON.stringify({ data: [task(), bad[1]] }, null, 1), "t.json:11: workdir:"],
  ["t.parquet", parquet(bad), "t.parquet: row 2: workdir:"],
  ["t.parquet", parquet(bad).subarray(0, 200), "t.parquet: cannot be read as Parquet"],
  ["t.jsonl", `{"id": \n${jsonl([bad[1]])}`, /:1: not valid JSON.*\n.*:2: workdir/],
  ["t.jsonl", Buffer.from(`${jsonl(many)}"é"`, "latin1"), "t.jsonl:3001: not valid UTF-8"],
  ["t.jsonl", jsonl(many.map(() => ({}))), /:10: .*\nand 2990 more$/],
  ["t.json", JSON.stringify(rows).slice(0, -1), "the file ends inside a value"],
  ["t.jsonl.gz", gzipSync(jsonl(many)).subarray(0, 5000), /cannot read .*unexpected end of file/],
  ["t.yaml", "id: a\nid: b\n", "t.yaml:2: not valid YAML: Map keys must be unique"],
  ["t.yaml", "&a {metadata: *a}", "t.yaml:1: the row nests deeper"],
  ["t.csv", "question,answer\na,1\nb,1,200\n", "t.csv:3: the header has 2 cells and this row has 3"],
  ["t.csv", 'question,answer\na,1\n"b,2\nc,3\n', "t.csv:3: not valid CSV: a quote is not closed"],
  ["t.tsv", 'question\tanswer\n"a\t1\nb 5" c\t2\n', "t.tsv:2: not valid CSV: a quote is not closed"],
  ["t.csv", "question,answer,answer\n", 'names the column "answer" twice'],
  ["t.csv", csv([{ responses_create_params: { input: "Count." }, count: 6 }]), "t.csv:2: a NeMo Gym row goes to"],
  ["t.txt", "Hello\n", "has no CSV header"],
  ["t.xlsx", "PK\x03\x04", "is a spreadsheet"],
  ["t.parquet", "version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"],
  ["t.jsonl", jsonl([{ instance_id: "a", PASS_TO_PASS: [] }]), "lacks problem_statement, FAIL_TO_PASS"],
  ["t.jsonl", jsonl([{ problem: "p", result: 1 }]), /"problem", "result" fits no format.*--answer-column/],
  ["t.json", JSON.stringify({ question: { 0: "q" }, result: { 0: 1 } }), "orient='records'"],
])("a broken %s (%#) is refused with its place and cause", (name, content, message) =>
  expect(load(name, content)).rejects.toThrow(message),
);

describe("a folder of data files", () => {
  test("is read in the order of their names", async () => {
    const files = { "part-10.parquet": parquet([rows[1]]), "part-9.jsonl": jsonl([rows[0]]) };
    expect(await loadTasks(scratch({ ...files, "README.md": "", "dataset_info.json": "{}" }))).toEqual(await clean());
  });

  test.each([
    [["a.jsonl", "b.jsonl"], /b.jsonl:1: id: "t" is also at .*a.jsonl:1/],
    [["train-0.jsonl", "test-0.jsonl"], "mixes the splits test and train"],
  ])("is refused with %j", (names, message) =>
    expect(loadTasks(scratch(Object.fromEntries(names.map((name) => [name, jsonl([task()])]))))).rejects.toThrow(
      message,
    ),
  );
});

describe("--exclude", () => {
  async function open(tasks, ...lists) {
    const said = logged("info");
    const config = { tasks: saved("t.jsonl", jsonl(tasks)), exclude: lists.map((list) => saved("list", list)) };
    const check = ({ id }) => (id === "unfit" ? "image: no" : null);
    const ids = (await readTasks(config, check)).tasks.map(({ id }) => id);
    return { ids, said };
  }

  test("takes JSON lines and plain ids, and counts what it did", async () => {
    const tasks = ["a", 7, "b c", "kept"].map((id) => task({ id }));
    expect(
      await open(tasks, jsonl([{ id: "a", status: "flaky" }, { id: 7 }]), "\uFEFFb c\r\n\r\ngone\r\n", ""),
    ).toEqual({
      ids: ["kept"],
      said: ['--exclude left out 3 of 4 tasks; 1 of its ids matched nothing, such as "gone".'],
    });
  });

  test("lets a run go on without rows that would be refused", async () => {
    const refused = [
      { id: "a" },
      task({ id: "unfit" }),
      { instance_id: "b" },
      { repo_name: "r", commit_hash: "0123456789abc" },
      { id: "c", question: "q", answer: null },
    ];
    expect((await open([...refused, task()], "a\nb\nc\nunfit\nr__0123456789")).ids).toEqual(["t"]);
  });

  test("knows a refused task folder by its name", async () => {
    const files = { "index.json": "{}", "set/a/task.toml": "not TOML", "set/b/task.toml": '[task]\nname = "org/b"' };
    const without = (...ids) => loadTasks(scratch(files), undefined, { mapping: {}, excluded: new Set(ids) });
    await expect(without("a")).rejects.toThrow(/^.*set\/b\/.*$/);
    await expect(without("a", "org/b")).rejects.toThrow("no tasks that are not excluded");
  });

  test("cannot leave a run with nothing", () => expect(open([task()], "t")).rejects.toThrow("that are not excluded"));

  test.each([
    ['a\n{"task": "b"}', "list:2: id: must be"],
    ['{"id": ', "list:1: not valid JSON"],
    ['["a"]', "list:1: give one id a line"],
  ])("refuses %j", (list, message) => expect(readExclusions([saved("list", list)])).rejects.toThrow(message));
});
