import { isRecord } from "../../../../common/json.js";
import { before, type Result, type Status } from "./log-format.js";

type Element = Record<string, unknown>;

const childrenOf = (element: Element, tag: string): Element[] =>
  [element[tag] ?? []].flat().map((child) => (isRecord(child) ? child : {}));

function statusOf(testCase: Element): Status {
  if ("error" in testCase) return "ERROR";
  if ("failure" in testCase) return "FAILED";
  const [skipped] = childrenOf(testCase, "skipped");
  if (skipped) return skipped["@type"] === "pytest.xfail" ? "XFAIL" : "SKIPPED";
  // GoogleTest and CTest.
  return testCase["@status"] === "notrun" || testCase["@status"] === "disabled" ? "SKIPPED" : "PASSED";
}

function* resultsIn(element: Element): Generator<Result> {
  for (const testCase of childrenOf(element, "testcase")) {
    const [name, suite, status] = [String(testCase["@name"] ?? ""), testCase["@classname"], statusOf(testCase)];
    yield [name, status];
    if (suite) yield [`${suite}.${name}`, status];
  }
  for (const tag of ["testsuites", "testsuite"]) for (const suite of childrenOf(element, tag)) yield* resultsIn(suite);
}

/** Gives each test as `name` and as `classname.name`. Throws unless the text is whole, plain XML. */
export async function junitResults(xml: string): Promise<Result[]> {
  const { XMLParser } = await import("fast-xml-parser");
  const parser = new XMLParser({
    ignoreAttributes: false,
    attributeNamePrefix: "@",
    trimValues: false,
    // Character references, which pytest uses for a line break in a name.
    htmlEntities: true,
  });
  return [...resultsIn(parser.parse(xml, true))];
}

/** How pytest's report spells one of its ids: `tests/a.py::B::c[x]` is `tests.a.B.c[x]`. */
export function dottedName(id: string): string {
  const path = before(id, "[");
  return path.replace(/\.py(?=::)/, "").replace(/::|\//g, ".") + id.slice(path.length);
}
