import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { COMMANDS } from "../../../src/settings/commands.js";
import { recipeSchema } from "../../../src/settings/recipe-schema.js";
import { resolveConfig } from "../../../src/settings/resolve.js";
import { scratch } from "../../support/scratch.js";

const withRecipe = (yaml, flags = {}) =>
  resolveConfig(COMMANDS.run, join(scratch({ "r.yaml": yaml, "model/x": "" }), "r.yaml"), flags);

test("flags win over a recipe, whose paths are relative to it", async () => {
  const yaml =
    '\uFEFF# comment\r\ntasks: t.jsonl\r\nmodel: model\r\nagent: builtin\r\nmax-turns: "7"\r\nn: 2\r\nlimit:\r\nengine: http://a\r\nport: 1\r\n';
  expect(await withRecipe(yaml, { n: "3", agent_command: "mine" })).toMatchObject({
    tasks: expect.stringMatching(/rollcage-test-\w+\/t\.jsonl$/),
    model: expect.stringMatching(/rollcage-test-\w+\/model$/),
    agent: undefined,
    agent_command: "mine",
    max_turns: 7,
    n: 3,
    limit: undefined,
    engine: ["http://a"],
  });
  expect((await withRecipe("model: owner/name")).model).toBe("owner/name");
});

test("a module's file is relative to the recipe, with a name or a function too", async () => {
  const recipe = "grader_module: [r.py, a=r.py, 'r.py:score', 'b=r.py:score', c=elsewhere.py]";
  const folder = scratch({ "r.yaml": recipe, "r.py": "" });
  const file = join(folder, "r.py");
  const { grader_module } = await resolveConfig(COMMANDS.run, join(folder, "r.yaml"), {});
  expect(grader_module).toEqual([file, `a=${file}`, `${file}:score`, `b=${file}:score`, "c=elsewhere.py"]);
});

test.each([
  ["n: 1\ntemprature: 1", "r.yaml:2: temprature: unknown key"],
  ["\nn: many", "r.yaml:2: n: Invalid input: expected number"],
  ["port: -1", "r.yaml:1: port:"],
  ["top_p: 1\ntop-p: 1", "r.yaml:2: top-p: it is set twice"],
  ["n: 1\nn: 2", "r.yaml:2: Map keys must be unique"],
  ["n: 1\n  x: [", "r.yaml:"],
  ["- n", "a recipe must be"],
  ["agent: builtin\nagent_command: x", "r.yaml:1: agent cannot be used with"],
])("the recipe %j is refused with its place", (yaml, message) => expect(withRecipe(yaml)).rejects.toThrow(message));

test("the bundled recipes are valid, and their tasks exist", async () => {
  const recipes = readdirSync("configs").filter((name) => name.endsWith(".yaml"));
  const configs = await Promise.all(recipes.map((name) => resolveConfig(COMMANDS.run, join("configs", name), {})));
  expect(new Set(configs.flatMap(({ tasks }) => (tasks ? [existsSync(tasks)] : [])))).toEqual(new Set([true]));
});

const SCHEMA = "configs/recipe.schema.json";
const stored = JSON.parse(readFileSync(SCHEMA, "utf8"));
const validate = new Ajv({ strict: false, validateFormats: false }).compile(stored);

test("the recipes' schema is current, or else `npm run schema` must be run", () => {
  expect(stored).toEqual(recipeSchema());
});

test("each bundled recipe names the schema, and passes it", () => {
  const names = readdirSync("configs").filter((name) => name.endsWith(".yaml"));
  for (const name of [...names, "tinker/rollcage.yaml", "trl/recipe.yaml"]) {
    const path = join("configs", name);
    const text = readFileSync(path, "utf8");
    const [, named] = text.match(/^# yaml-language-server: \$schema=(.*)/) ?? expect.fail(`${path} names no schema`);
    expect(resolve(dirname(path), named)).toBe(resolve(SCHEMA));
    expect(validate(parse(text)), JSON.stringify([path, validate.errors])).toBe(true);
  }
});

test.each([
  ["max-turns: 3\nname: 7\nlimit:", true],
  ["engine: http://a.test\nstore: [a]\ntemplate_args: {enable_thinking: false}", true],
  ["tool: [python, finish]\nfresh_grading: true\nbefore: 170", true],
  ["max_turn: 3", false],
  ["max-turns: 0", false],
  ["top_p: 1.5", false],
  ["sandbox: vm", false],
  ["outcome: [completed, won]", false],
  ["fresh_grading: maybe", false],
])("the schema and the command agree on %j", async (text, isValid) => {
  const path = join(scratch({ "recipe.yaml": text }), "recipe.yaml");
  const accepted = await resolveConfig(COMMANDS.run, path, {}).then(Boolean, () => false);
  expect([validate(parse(text)), accepted]).toEqual([isValid, isValid]);
});
