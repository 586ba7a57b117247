import { InputError } from "../../common/errors.js";
import type { Setting, ValuesOf } from "../../common/setting.js";
import { flagOf } from "../../common/setting.js";
import { ALL_SETTINGS } from "./commands.js";
import { MODEL } from "./model.js";
import { type Given, readRecipe } from "./recipe.js";

/** Settings that cannot be used together. A flag from one side replaces the recipe's keys from the other. */
const ALTERNATIVES: readonly (readonly [string[], string[]])[] = [
  [["agent", "agent_source"], ["agent_command"]],
  [["gateway"], Object.keys(MODEL)],
];

function check(setting: Setting, given: Given | undefined): unknown {
  const parsed = setting.schema.safeParse(given?.value);
  if (parsed.success) return parsed.data;
  throw new InputError(`${given?.place}: ${parsed.error.issues[0]?.message} (given ${JSON.stringify(given?.value)})`);
}

/** Flags win over the recipe, and the recipe over the defaults. */
export async function resolveConfig<Settings extends Record<string, Setting>>(
  settings: Settings,
  recipePath: string | undefined,
  flags: Readonly<Record<string, unknown>>,
): Promise<ValuesOf<Settings>> {
  const given = recipePath === undefined ? new Map<string, Given>() : await readRecipe(recipePath);
  for (const [key, setting] of Object.entries(ALL_SETTINGS)) check(setting, given.get(key));

  const flagged = Object.keys(flags).filter((key) => flags[key] !== undefined);
  for (const key of flagged) {
    const others = ALTERNATIVES.flatMap(([a, b]) => (a.includes(key) ? b : b.includes(key) ? a : []));
    for (const other of others) given.delete(other);
  }
  for (const key of flagged) given.set(key, { value: flags[key], place: flagOf(key) });

  for (const sides of ALTERNATIVES) {
    const [a, b] = sides.map((keys) => given.get(keys.find((key) => key in settings && given.has(key)) ?? ""));
    if (a && b) throw new InputError(`${a.place} cannot be used with ${b.place}`);
  }
  return Object.fromEntries(
    Object.entries(settings).map(([key, setting]) => [key, check(setting, given.get(key))]),
  ) as ValuesOf<Settings>;
}
