import { execFile } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename, resolve } from "node:path";
import { promisify } from "node:util";

export const DOWNLOADS = resolve(".venv/families/downloads");

/** Every chat template in the `trl` wheel, and in llama.cpp's collection. */
export const TEMPLATES = ["trl", "llama.cpp"].flatMap((set) =>
  readdirSync(`${DOWNLOADS}/${set}`)
    .filter((file) => file.endsWith(".jinja"))
    .map((file) => ({ set, name: basename(file, ".jinja"), path: `${DOWNLOADS}/${set}/${file}` })),
);

export async function python(job, request, script = "reference.py") {
  const options = { env: { HF_HUB_OFFLINE: "1", TIKTOKEN_CACHE_DIR: "", TZ: process.env.TZ }, maxBuffer: 2 ** 28 };
  const running = promisify(execFile)(".venv/families/bin/python", [`tests/external/families/${script}`, job], options);
  running.child.stdin.end(JSON.stringify(request));
  return JSON.parse((await running).stdout);
}

/** As text, since a JavaScript value could hold none of its traps. */
export const TOOLS_JSON = String.raw`[{"type": "function", "function": {"name": "ls", "description": "Lists <é> \"files\" & 日本語.\n", "parameters": {
  "type": "object", "required": ["path"], "additionalProperties": false, "properties": {
    "path": {"type": "string", "description": "Where.", "enum": ["src", "it's"]},
    "2": {"type": "number", "description": "Two.", "default": 1.0, "minimum": 1e-7, "maximum": 1E22},
    "1": {"type": "integer", "description": "One.", "default": 12345678901234567891},
    "all": {"type": ["boolean", "null"], "description": "All.", "default": false},
    "skip": {"type": "array", "description": "Skip.", "items": {"type": "string"}, "default": [], "examples": [{"a": null}]}}}}}]`;

export const withTools = (fields, tools = TOOLS_JSON) => `${JSON.stringify(fields).slice(0, -1)}, "tools": ${tools}}`;

/** Python ran a moment earlier. */
export const timeless = (text) => text?.replace(/\d\d:\d\d(:\d\d)?/g, "TIME") ?? null;

/** Gives a look-up of what `transformers` renders with a template and one of these contexts, or null if it fails. */
export async function renderings(contexts) {
  const texts = await python("texts", { templates: TEMPLATES.map(({ path }) => path), contexts });
  return (template, context) => timeless(texts[TEMPLATES.indexOf(template)][contexts.indexOf(context)]);
}

/** Counts outcomes for each set of templates, so that what could not be compared is said. */
export function tally() {
  const counts = {};
  return {
    count({ set }, outcome) {
      counts[set] ??= {};
      counts[set][outcome] = (counts[set][outcome] ?? 0) + 1;
    },
    report: () => console.log(counts),
  };
}
