// What we read from `config.json`, against every configuration class of `transformers`.
import { expect, test } from "vitest";
import { expertShapeOf } from "../../../gateway/model/experts.js";
import { visionConfigSchema } from "../../../gateway/model/vision.js";
import { python } from "./support.js";

const CONFIGS = await python("", {}, "configs.py");

test("each mixture of experts has its shape, and a dense model has none", () => {
  for (const [name, { saved, experts }] of Object.entries(CONFIGS))
    expect.soft(expertShapeOf(saved), name).toEqual(experts);
  const routed = Object.values(CONFIGS).filter(({ experts }) => experts);
  console.log(`${routed.length} of ${Object.keys(CONFIGS).length} architectures have experts`);
  expect(routed.length).toBeGreaterThan(80);
});

test.for([
  ["qwen2_5_vl", 151655],
  ["qwen3_vl_moe", 151655],
  ["qwen3_5", 248056],
  ["qwen3_omni_moe", 151655],
  ["gemma3", 255999],
  ["gemma4", 258880],
  ["glm4v", 151343],
  ["idefics3", 128257],
  ["llava", 32000],
  ["mistral3", 10],
])("%s names its image token", ([name, token]) => {
  const { saved } = CONFIGS[name];
  // A class whose vision part is optional has none by default.
  expect(visionConfigSchema.parse({ ...saved, vision_config: {} }).written.token).toBe(token);
});

test.for(["llama", "qwen3", "qwen3_moe", "qwen3_5_text", "gemma3_text", "lfm2", "glm4_moe", "mistral", "gpt_oss"])(
  "%s sees no images",
  (name) => expect(visionConfigSchema.parse(CONFIGS[name].saved)).toBeNull(),
);
