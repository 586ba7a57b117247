import { describe, expect, it } from "vitest";
import { isStateHeader, stateDifference, stateHeader } from "../../../common/work-state.js";

const header = (digit: string, step: number, files: Record<string, string>, count = Object.keys(files).length) =>
  stateHeader({
    digest: digit.repeat(32),
    step,
    count,
    latest: Object.entries(files).map(([path, each]) => [path, each.repeat(6)]),
  });
const named = (recorded: string, now: string): string | undefined =>
  stateDifference(recorded, now)?.split("recorded ones")[1];

describe("the header of a work folder's state", () => {
  it("is the same state whenever the digest is, by whatever steps it came about", () => {
    expect(stateDifference(header("a", 1, { f: "1", g: "2" }), header("a", 2, { g: "2" }))).toBeNull();
  });

  it("names the files that differ, and those that only one run changed", () => {
    const recorded = header("a", 3, { same: "1", other: "2", gone: "3" });
    expect(named(recorded, header("b", 3, { same: "1", other: "4", new: "5" }))).toBe(": other, gone, new");
  });

  it("does not name an earlier change, when only one run has made another since", () => {
    expect(named(header("a", 2, { early: "1" }), header("b", 3, { late: "2" }))).toBe(": late");
  });

  it("does not name a file that can lie in the cut part of a list", () => {
    expect(named(header("a", 1, { a: "1", c: "1" }, 90), header("b", 1, { a: "1", b: "1" }, 90))).toBe("");
  });

  it("carries any name as printable ASCII, and shows none that could drive a terminal", () => {
    const odd = header("a", 1, { "é, =;%41\n\x1b[0m": "1" });
    expect(odd).toMatch(/^[!-~]+$/);
    expect(named(header("b", 0, {}), odd)).toBe(": é, =;%41\\x0a\\x1b[0m");
  });

  it("stays under 4 KB", () => {
    const long = header("a", 1, Object.fromEntries([..."abcdefgh"].map((each) => [each + "語".repeat(200), "1"])));
    expect(long.length).toBeLessThan(4096);
    expect(isStateHeader(long)).toBe(true);
  });

  it("knows what is not one, and never takes that for a recorded state", () => {
    expect(isStateHeader("a b")).toBe(false);
    expect(named(header("a", 0, {}), "a b")).toBe("");
  });
});
