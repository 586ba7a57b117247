import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { parquetWriteFile } from "hyparquet-writer";
import { expect, test } from "vitest";
import { loadPreset } from "../../../runner/agents/load-preset.js";
import { loadTasks } from "../../../runner/loaders/load.js";
import { readTask } from "../../../runner/loaders/read-task.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { planGroups } from "../../../runner/task/episodes.js";
import { AllowList } from "../../../runner/tools/allow-list.js";
import { fetchTool } from "../../../runner/tools/fetch.js";
import { checkPrompt } from "../../../src/app/agent.js";
import { whyUnfit } from "../../../src/app/checks/tool-fit.js";
import { listen } from "../../support/engine.js";
import { admin, assistant, ok, startTestGateway, system, user } from "../../support/gateway.js";
import { bash, TEMPLATE_WITHOUT_TOOLS, toolCall } from "../../support/model.js";
import { never, nodeAgent, playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { picture, textPart } from "../../support/seeing.js";
import { startSeeingScript } from "../../support/seeing-script.js";

const [a, b] = [picture(10, 3), picture(20, 5)];
const base64 = ({ bytes }) => bytes.toString("base64");
const BETWEEN = [textPart("Is "), a.part, textPart(" like "), b.part, textPart("?")];

function folderWith(name, text) {
  const folder = scratch({ [name]: text });
  writeFileSync(join(folder, "a.png"), a.bytes);
  // Its name tells another type.
  writeFileSync(join(folder, "b.jpg"), b.bytes);
  return join(folder, name);
}
const load = (...rows) => loadTasks(folderWith("tasks.jsonl", rows.map((row) => JSON.stringify(row)).join("\n")));
const withParts = (first, second) => [BETWEEN[0], first, BETWEEN[2], second, BETWEEN[4]];
const verl = (content, more) => ({ prompt: [user(content)], reward_model: { ground_truth: "1" }, ...more });

test.each([
  ["paths", task({ prompt: "Is <image> like <image>?", images: ["a.png", "./b.jpg"] })],
  ["data", task({ prompt: "Is <image> like <image>?", images: [a.url, base64(b)] })],
  ["parts", task({ prompt: withParts(a.part, { type: "image", image: "b.jpg" }) })],
  ["empty parts", verl(withParts({ type: "image" }, { type: "image", text: null }), { images: ["a.png", "b.jpg"] })],
  ["stored images", verl("Is <image> like <image>?", { images: [{ bytes: base64(a), path: "x" }, { path: "b.jpg" }] })],
  [
    "other vendors' parts",
    verl(withParts({ type: "input_image", image_url: a.url }, { type: "image", source: { data: base64(b) } })),
  ],
  ["a NeMo Gym row", { responses_create_params: { input: [user(withParts(a.part, b.part))] } }],
])("%s give the same prompt, which a second reading leaves alone", async (_, row) => {
  const [read] = await load(row);
  expect(read.prompt).toEqual(BETWEEN);
  expect(taskSchema.parse(JSON.parse(JSON.stringify(read)))).toEqual(read);
});

test("Parquet's bytes and a sheet's paths give the same questions, with an id for each image", async () => {
  const filename = folderWith("rows.parquet", "");
  const text = { type: "BYTE_ARRAY", converted_type: "UTF8", repetition_type: "OPTIONAL" };
  parquetWriteFile({
    filename,
    schema: [
      { name: "root", num_children: 3 },
      { name: "question", ...text },
      { name: "answer", ...text },
      { name: "image", num_children: 2, repetition_type: "OPTIONAL" },
      { name: "bytes", type: "BYTE_ARRAY", repetition_type: "OPTIONAL" },
      { name: "path", ...text },
    ],
    columnData: [
      { name: "question", data: ["How wide?", "How wide?"] },
      { name: "answer", data: ["3", "5"] },
      { name: "image", data: [a, b].map(({ bytes }) => ({ bytes, path: "gone.png" })) },
    ],
  });
  const tasks = await loadTasks(filename);
  expect(tasks.map(({ prompt }) => prompt)).toEqual([a, b].map(({ part }) => [part, textPart("How wide?")]));
  const sheet = folderWith("rows.csv", "question,answer,image\nHow wide?,5,b.jpg\nHow wide?,3,a.png\n");
  expect(await loadTasks(sheet)).toEqual(tasks.toReversed());
});

test("with no image, the placeholder is text, and the group keeps its id; another image makes another group", async () => {
  const prompt = "What does <image> mean in SVG?";
  const idOf = async (row) => planGroups("run", await load(row), {})[0].id;
  expect(await load(task({ prompt, images: [] }))).toMatchObject([{ prompt }]);
  expect(await idOf(task({ prompt, images: null }))).toBe(await idOf(task({ prompt })));
  expect(await idOf(task({ prompt, images: "a.png" }))).not.toBe(await idOf(task({ prompt, images: "b.jpg" })));
  expect(await load(verl(prompt, { image: "python:3.12" }))).toMatchObject([{ prompt }]);
});

test.each([
  [task({ prompt: "<image> <image>", images: ["a.png"] }), "images: it has 1, and the prompt has 2 <image> for them"],
  [task({ prompt: [user("a"), assistant("b"), user("c")], images: ["a.png"] }), "the prompt has 0 <image>"],
  [task({ prompt: [{ type: "image" }] }), "images: it has 0, and the prompt has 1"],
  [task({ images: ["c.png"] }), "images: c.png: there is no file"],
  [task({ images: ["tasks.jsonl"] }), "it must be a PNG, JPEG, WebP or GIF file"],
  [task({ images: ["https://example.com/a.png"] }), "a URL is never fetched"],
  [task({ images: [7] }), "images: an image must be a path"],
  [task({ prompt: [system([a.part]), user("a")] }), "prompt[0].content[0]: is an image, which only a user's"],
  [verl("What?", { figure: { bytes: a.url, path: null } }), "figure: holds an image; name the column images"],
])("bad row %# is refused", (row, problem) => expect(load(row)).rejects.toThrow(problem));

test.each([
  { file_name: ["a.py", "b.py"] },
  { file_name: "[draft] notes.txt" },
  { file_name: "https://example.com/page.html" },
  { image: { repository: "python" } },
])("a text question beside %j keeps its prompt and its id", async (more) => {
  expect(await load(verl("What?", more))).toEqual(await load(verl("What?")));
});

test("a question is not asked without what its image column holds", async () => {
  const ask = (image) => load({ question: "How wide?", answer: 3, image });
  await expect(ask("0001")).rejects.toThrow("may have more to its question");
  expect(await ask("")).toMatchObject([{ prompt: "How wide?" }]);
  // As Parquet gives the bytes of a type that is not known.
  await expect(load(verl("What?", { image: "BM6\0\0\ufffd" }))).rejects.toThrow("image 1: it must be a PNG, JPEG");
  await expect(load(verl("What?", { file_name: "scan.png" }))).rejects.toThrow(/no file .*rename the column/);
});

test.each([
  ["\u00e9.png", "e\u0301.png"],
  ["e\u0301.png", "\u00e9.png"],
])("a file is found however its accent is encoded (%#)", async (saved, named) => {
  const folder = scratch({ "tasks.jsonl": JSON.stringify(task({ prompt: "<image>?", images: [named] })) });
  writeFileSync(join(folder, saved), a.bytes);
  expect(await loadTasks(join(folder, "tasks.jsonl"))).toMatchObject([{ prompt: [a.part, textPart("?")] }]);
});

test("a posted task can hold images, and can name no file", () => {
  const read = (images) => readTask({ value: task({ prompt: "Is <image> like <image>?", images }) }, {}).task;
  expect(read([a.url, b.url]).prompt).toEqual(BETWEEN);
  expect(read([a.url, folderWith("x", "").replace(/x$/, "a.png")])).toContain("can name no file");
});

test("an agent or a model that cannot see a task's images is refused, with the cause", async () => {
  const seen = taskSchema.parse(task({ prompt: BETWEEN }));
  expect(checkPrompt(seen, await loadPreset("openhands"))).toContain("images, which openhands cannot be given");
  expect(checkPrompt(seen, await loadPreset("codex"))).toBeNull();
  const own = join(scratch({ "own.yaml": "extends: codex\ncommand: other" }), "own.yaml");
  expect(checkPrompt(seen, await loadPreset(own))).toContain("no images.mention");

  const refusal = async ({ url }) =>
    whyUnfit({}, { agent: {}, tasks: [seen] }, await ok(fetch(`${url}/info`, { headers: admin })));
  expect(await refusal(await startSeeingScript())).toBeNull();
  expect(await refusal(await startTestGateway())).toBe(
    "the task t cannot be played: it has images, and test sees none",
  );
  expect(await refusal(await startSeeingScript(undefined, { client: undefined }))).toContain("the engine takes none");
});

async function playSeeing(fields, policy, { gatewayOptions, ...options } = {}) {
  const gateway = await startSeeingScript(policy, gatewayOptions);
  const played = await playOne(task(fields), { gateway, seesImages: true, ...options });
  return { ...played, texts: gateway.shownTexts(played.session) };
}

const view = (path) => toolCall("editor", { action: "view", path });

test("the built-in agent shows a prompt's images and a file, and reads of one that is refused", async () => {
  const wide = Buffer.from(a.bytes);
  wide.writeUInt32BE(30_000_000, 16);
  const files = { "b.png": { base64: base64(b) }, "wide.png": { base64: wide.toString("base64") } };
  const played = await playSeeing(
    { prompt: BETWEEN, files },
    replies(view("wide.png"), view("b.png"), bash("touch done")),
  );
  expect(played).toMatchObject({ outcome: "completed", reward: 1, texts: [expect.any(String)] });
  expect(played.texts[0]).toMatch(
    /Linux sandbox.*Is <3> like <5>\?.*<result>Error: the image cannot be shown: image dimensions.*<result><5></s,
  );
  expect(played.logs.agent).not.toContain("base64");
});

test("with fenced blocks, it keeps its editor to show images", async () => {
  const chatTemplate = join(scratch({ "chat.jinja": TEMPLATE_WITHOUT_TOOLS }), "chat.jinja");
  const { texts } = await playSeeing(
    { prompt: [system("Be brief."), user(BETWEEN)], files: { "b.png": { base64: base64(b) } } },
    (prompt) => (prompt.includes("b.png") ? "Done." : '```editor\n{"action": "view", "path": "b.png"}\n```'),
    { gatewayOptions: { overrides: { chatTemplate } } },
  );
  expect(texts).toEqual([expect.stringMatching(/Is <3> like <5>\?.*Output:<5>If the task is complete/s)]);
});

test("fetch gives an image to a model that sees it, and to no other", async () => {
  const url = await listen(createServer((_, reply) => reply.setHeader("content-type", "image/jpeg").end(b.bytes)));
  const tool = fetchTool([], { allowed: new AllowList([new URL(url).host]) });
  const { texts } = await playSeeing({}, replies(toolCall("fetch", { url })), { toolbox: { host: [tool] } });
  expect(texts).toEqual([expect.stringContaining("<result><5></result>")]);
  expect(await tool.call({ url }, never)).toBe("Error: it is image/jpeg, which is not text");
});

test("any other program gets the images as parts and as files, and no reward if it shows too few", async () => {
  const play = (code) => playSeeing({ prompt: BETWEEN }, replies(), { command: `${nodeAgent(code)}\ntouch done` });
  const whole = await play(`await call(input.messages);
    const sizes = process.env.ROLLCAGE_IMAGE_FILES.split(" ").map((path) => fs.statSync(path).size);
    console.log(JSON.stringify({ task: input.task, sizes }));`);
  expect(whole).toMatchObject({ reward: 1, texts: [expect.stringContaining("Is <3> like <5>?")] });
  expect(whole.agentResult).toEqual({
    task: "Is [image: /tmp/.rollcage/images/001.png] like [image: /tmp/.rollcage/images/002.png]?",
    sizes: [a.bytes.length, b.bytes.length],
  });
  expect(await play("await ask(input.task);")).toMatchObject({
    outcome: "setup_failed",
    reward: null,
    detail: "the agent showed the model 0 of the task's 2 images",
  });
});

test("a policy that makes its program fail before the images are shown gets 0, and cannot erase the episode", async () => {
  const command = `touch done\n${nodeAgent('await ask("Make a plan."); process.exit(1);')}`;
  expect(await playSeeing({ prompt: BETWEEN }, replies(), { command })).toMatchObject({
    outcome: "agent_failed",
    reward: 0,
    detail: "the agent showed the model 0 of the task's 2 images",
  });
});
