import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../../../gateway/model/files.js";
import { loadModel } from "../../../gateway/model/model.js";
import { readTemplate } from "../../../gateway/model/template-source.js";
import { HUB_TOKEN, serveHub } from "../../support/hub.js";
import { TEMPLATE, TEMPLATE_WITHOUT_TOOLS, writeModel } from "../../support/model.js";
import { never } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

afterEach(() => vi.unstubAllEnvs());

const TOOL_USE = "additional_chat_templates/tool_use.jinja";
const load = (folder) => loadModel(folder, { reasoningHistory: "keep", specialTokens: "text" });

describe("a model's folder", () => {
  test("its template can be a file of its own, or one of a named list", async () => {
    const named = [
      { name: "default", template: TEMPLATE_WITHOUT_TOOLS },
      { name: "tool_use", template: TEMPLATE },
    ];
    const folders = [
      { template: TEMPLATE_WITHOUT_TOOLS },
      { template: null, files: { "chat_template.jinja": TEMPLATE } },
      { template: named },
    ].map(writeModel);
    expect((await Promise.all(folders.map(load))).map(({ template }) => template.rendersTools)).toEqual([
      false,
      true,
      true,
    ]);
  });

  test.each([
    ["a processor's file", null, { "chat_template.json": '{"chat_template": "P"}' }, ["P", "P"]],
    ["the tokenizer's before a processor's", "T", { "chat_template.json": '{"chat_template": "P"}' }, ["T", "T"]],
    ["a file before either", "T", { "chat_template.jinja": "F" }, ["F", "F"]],
    ["a second file for tools", "T", { "chat_template.jinja": "F", [TOOL_USE]: "U" }, ["F", "U"]],
  ])("templates come from %s", async (_, template, files, [chat, toolUse]) => {
    const folder = writeModel({ template, files });
    expect(await readTemplate(folder, {})).toMatchObject({ chat, toolUse });
    const chatTemplate = join(scratch({ own: "O" }), "own");
    expect(await readTemplate(folder, { chatTemplate })).toMatchObject({ chat: "O", toolUse: "O" });
  });

  test("a template gets the usual tokens, and any other that it names", async () => {
    const config = { eos_token: "e", sep_token: "s", extra_special_tokens: { eot_token: "t", image_token: "i" } };
    const folder = scratch({
      "chat_template.jinja": "{{ eot_token }}<|image_token|>",
      "tokenizer_config.json": JSON.stringify(config),
      "special_tokens_map.json": JSON.stringify({ bos_token: { content: "b" }, eos_token: "outranked" }),
    });
    expect((await readTemplate(folder, {})).tokens).toEqual({ bos_token: "b", eos_token: "e", eot_token: "t" });
  });

  test.each([
    [{ template: null }, "has no chat template"],
    [{ template: "<|im_start|>{% if %}" }, "chat template cannot be used"],
    [{ files: { "tokenizer.json": "version https://git-lfs" } }, "tokenizer.json is not valid JSON"],
  ])("%j is refused", (options, message) => expect(load(writeModel(options))).rejects.toThrow(message));

  test("a missing tokenizer is named", async () => {
    const folder = writeModel();
    rmSync(join(folder, "tokenizer.json"));
    await expect(load(folder)).rejects.toThrow("has no tokenizer.json");
  });
});

describe("the hub", () => {
  async function startHub(more = {}) {
    const files = { "tokenizer.json": "{}", "model.safetensors": "weights", "README.md": "skip", ...more };
    const { url, requests } = await serveHub(files);
    for (const [name, value] of Object.entries({
      HF_ENDPOINT: url,
      HF_TOKEN: HUB_TOKEN,
      ROLLCAGE_CACHE: scratch(),
      NO_PROXY: "*",
    }))
      vi.stubEnv(name, value);
    return { files, requests };
  }

  test("only the tokenizer's files are fetched, and only once", async () => {
    const { requests } = await startHub();
    const folder = await modelFolder("owner/model", TOKENIZER_FILES, () => {}, never);
    await modelFolder("owner/model", TOKENIZER_FILES, () => {}, never);
    expect(readdirSync(folder).filter((name) => !name.startsWith("."))).toEqual(["tokenizer.json"]);
    expect(requests).toHaveLength(2);
    await expect(modelFolder("owner/other", TOKENIZER_FILES, () => {}, never)).rejects.toThrow("HTTP 401");
  });

  test("every template's file is fetched, and nothing from another subfolder", async () => {
    const wanted = { "chat_template.jinja": "F", "chat_template.json": "{}", [TOOL_USE]: "U" };
    await startHub({ ...wanted, "onnx/tokenizer.json": "skip", "additional_chat_templates/rag.jinja": "skip" });
    const folder = await modelFolder("owner/model", TOKENIZER_FILES, () => {}, never);
    const fetched = readdirSync(folder, { recursive: true }).filter((name) => /\.(json|jinja)$/.test(name));
    expect(fetched.sort()).toEqual([...Object.keys(wanted), "tokenizer.json"].sort());
    expect(await readTemplate(folder, {})).toMatchObject({ chat: "F", toolUse: "U" });
  });

  test("a damaged download is not kept, and a good one reports its progress", async () => {
    const { files } = await startHub();
    const progress = vi.fn();
    files["model.safetensors"] = "weighs!";
    await expect(modelFolder("owner/model", WEIGHT_FILES, progress, never)).rejects.toThrow(
      "does not match its checksum",
    );
    files["model.safetensors"] = "weights";
    const folder = await modelFolder("owner/model", WEIGHT_FILES, progress, never);
    expect(readFileSync(join(folder, "model.safetensors"), "utf8")).toBe("weights");
    expect(progress).toHaveBeenLastCalledWith("Downloading model.safetensors", 7, 7);
  });
});
