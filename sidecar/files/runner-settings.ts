// Files that hold a test runner's settings beside things that honest work changes, such as a project's dependencies.
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as toml from "smol-toml";
import { orNothing } from "../system/or-nothing.js";

type Table = Record<string, unknown>;
/** Gives the later text with the earlier one's settings. */
type Merge = (earlier: string, later: string) => string;

const isTable = (value: unknown): value is Table => typeof value === "object" && value !== null;
const valueAt = (table: unknown, path: readonly string[]): unknown =>
  path.reduce((value, key) => (isTable(value) ? value[key] : undefined), table);

function setAt(table: Table, [key = "", ...rest]: readonly string[], value: unknown): void {
  if (rest.length > 0) {
    table[key] ??= {};
    setAt(table[key] as Table, rest, value);
  } else if (value === undefined) delete table[key];
  else table[key] = value;
}

/** Gives whether any differed. */
function copyValues(from: Table, to: Table, names: readonly (readonly string[])[]): boolean {
  const differing = names.filter((path) => !isDeepStrictEqual(valueAt(from, path), valueAt(to, path)));
  for (const path of differing) setAt(to, path, valueAt(from, path));
  return differing.length > 0;
}

const tomlKeys =
  (...names: string[]): Merge =>
  (earlier, later) => {
    const merged = toml.parse(later);
    const paths = names.map((name) => name.split("."));
    return copyValues(toml.parse(earlier), merged, paths) ? toml.stringify(merged) : later;
  };

const packageJson: Merge = (earlier, later) => {
  if (!earlier) return later;
  const [was, merged] = [JSON.parse(earlier), JSON.parse(later)];
  const isTest = (name: string): boolean => /^(pre|post)?(test|check)\b/.test(name);
  // Where there is no such script, or only the one from `npm init`, writing it is part of the work.
  const hasScript = Object.entries(was.scripts ?? {}).some(
    ([name, text]) => isTest(name) && !String(text).includes("no test specified"),
  );
  const scripts = hasScript ? Object.keys({ ...was.scripts, ...merged.scripts }).filter(isTest) : [];
  const paths = [["jest"], ["mocha"], ["ava"], ["tap"], ...scripts.map((name) => ["scripts", name])];
  return copyValues(was, merged, paths) ? `${JSON.stringify(merged, null, 2)}\n` : later;
};

// biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends a line at each of these
const AFTER_LINE_END = /(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])/;

/** In doubt a line is pytest's: any likeness of its heading opens its section, and only a plain heading closes it. */
function splitIni(text: string): { pytests: string; others: string } {
  const split = { pytests: "", others: "" };
  let part: keyof typeof split = "others";
  for (const line of text.split(AFTER_LINE_END)) {
    if (/^[^\w#;=[]*\[\W*(tool:)?pytest(11)?\W*\]/.test(line)) part = "pytests";
    else if (/^\[[\w:.\- ]+\]\s*$/.test(line)) part = "others";
    split[part] += line;
  }
  return split;
}

const pytestSections: Merge = (earlier, later) => {
  const [was, is] = [splitIni(earlier), splitIni(later)];
  return was.pytests.trim() === is.pytests.trim() ? later : `${is.others}\n${was.pytests}`;
};

const MERGES: Readonly<Record<string, Merge>> = {
  "pyproject.toml": tomlKeys("tool.pytest"),
  "setup.cfg": pytestSections,
  "tox.ini": pytestSections,
  "entry_points.txt": pytestSections,
  "package.json": packageJson,
  "Cargo.toml": tomlKeys("test", "package.autotests", "lib.test", "lib.harness", "lib.doctest", "profile.test"),
};

/** The later text with the runner's settings of the earlier one. Undefined if either cannot be read. */
export const withEarlierSettings = (path: string, earlier: string, later: string): string | undefined =>
  orNothing(() => MERGES[basename(path)]?.(earlier, later));
