import { createHash } from "node:crypto";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../../../gateway/model/files.js";
import { loadModel } from "../../../gateway/model/model.js";
import { listen } from "../../support/engine.js";
import { TEMPLATE, TEMPLATE_WITHOUT_TOOLS, writeModel } from "../../support/model.js";
import { never } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

afterEach(() => vi.unstubAllEnvs());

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
  async function startHub() {
    const files = { "tokenizer.json": "{}", "model.safetensors": "weights", "README.md": "skip" };
    const hash = (kind, text) => createHash(kind).update(text).digest("hex");
    const listing = Object.entries(files).map(([path, text]) => ({
      type: "file",
      path,
      size: text.length,
      oid: hash("sha1", `blob ${text.length}\0${text}`),
      ...(path.endsWith("safetensors") && { lfs: { oid: hash("sha256", text) } }),
    }));
    const requests = [];
    const server = createServer(({ url, headers }, response) => {
      requests.push(url);
      if (!url.includes("owner/model") || headers.authorization !== "Bearer token")
        return response.writeHead(401).end();
      response.end(url.startsWith("/api/") ? JSON.stringify(listing) : files[url.split("/").at(-1)]);
    });
    for (const [name, value] of Object.entries({
      HF_ENDPOINT: await listen(server),
      HF_TOKEN: "token",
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
