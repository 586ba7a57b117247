import { expect, test } from "vitest";
import { EXAMPLES, renderJinja, UNSUPPORTED } from "../../support/jinja.js";

test.each(EXAMPLES)("%j gives %j", (source, text) => {
  if (text === null) expect(() => renderJinja(source)).toThrow();
  else expect(renderJinja(source)).toBe(text);
});

test.each(UNSUPPORTED)("%j is refused, and the error names %j", (source, name) => {
  expect(() => renderJinja(source)).toThrow(name);
});

test("JSON keeps its floats, its big integers and its order of keys", () => {
  expect(renderJinja("{{ x }}", '{"x": {"2": 1.0, "1": 12345678901234567891}}')).toBe(
    "{'2': 1.0, '1': 12345678901234567891}",
  );
});

test("strftime_now prints the date that it is given", () => {
  expect(renderJinja("{{ strftime_now('%d %b %Y, %B %-d') }}", "{}", new Date(2031, 2, 4))).toBe(
    "04 Mar 2031, March 4",
  );
});

test("a variable from outside cannot replace a function", () => {
  expect(renderJinja("{{ range(2) | list }}{{ dict() }}", '{"range": 1, "dict": 2}')).toBe("[0, 1]{}");
});
