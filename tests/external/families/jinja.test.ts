// Small templates on many values, in our Jinja and in Python's as `transformers` sets it up.
import { join } from "node:path";
import { expect, test } from "vitest";
import { EXAMPLES, renderJinja, UNSUPPORTED } from "../../support/jinja.js";
import { scratch } from "../../support/scratch.js";
import { python } from "./support.js";

/** As JSON. The last is a variable that is not set. */
const VALUES = [
  ...["null", "true", "false", "0", "2", "-7", "1.0", "-2.5", "1e22", '""', '"a"', '"12"', '" 1.5 "'],
  String.raw`" it's a <B>-c\n\n\"é\" 🙂 a\u0085"`,
  ...["[]", "[3, 1, 2, 1]", '["b", "A", "a"]', '[null, [1.0], "a"]', '[{"a": 2, "b": "x"}, {"a": 0}]'],
  ...["{}", '{"b": 1, "a": "A", "2": null}', '{"items": [1], "get": 2, "pop": 3, "type": {"keys": 4}}'],
  undefined,
];

const words = (text) => text.split(/\s{2,}/).filter(Boolean);
const printed = (expression) => `{{ ${expression} }}`;

const FILTERS = words(`
  length  count  escape  e  default('d')  d('d', true)  string  upper  lower  capitalize  title  safe  trim  trim('a ')
  tojson  tojson(indent=2)  tojson(indent=0)  tojson(true)  tojson(separators=(',', ':'), sort_keys=true)  wordcount
  replace('a', 'bb')  replace('', '-', 2)  indent  indent(2, true, true)  indent('>')  abs  int  int(5)  float  list  first  last
  min  max  max(attribute='a')  join  join(', ', attribute='a')  sum  sum(attribute='a')  sort  sort(true)  sort(case_sensitive=true)
  sort(attribute='a')  dictsort  dictsort(reverse=true)  unique|list  reverse|list  items|list  select|list  reject|list
  select('string')|list  reject('eq', 1)|list  select('in', ['a', 1])|list  selectattr('a')|list  rejectattr('b', 'defined')|list
  selectattr('a', 'equalto', 2)|first  map('string')|list  map('upper')|join  map(attribute='b')|list  map(attribute='b', default=0)|list
  select|length  select|last  select|tojson  string|safe + '<'  string|safe ~ '<'  format(1)  string|length`);
const TESTS = words(`
  defined  undefined  none  true  false  boolean  integer  float  number  string  mapping  sequence  iterable  callable  escaped
  odd  even  lower  upper  divisibleby 2  divisibleby(3)  sameas false  sameas none  not sameas true  eq 2  ne(2)  lt 1  ge 1  in [2, 'a']`);
const MEMBERS = words(`
  .strip()  .lstrip()  .rstrip('a ')  .upper()  .lower()  .capitalize()  .title()  .startswith('a')  .endswith(('a', '2'))  .removeprefix('1')
  .removesuffix('2')  .split()  .split(' ')  .split(none, 1)  .split('a', 1)  .rsplit(' ', 1)  .rsplit(none, 1)  .splitlines()  .splitlines(true)
  .partition('a')  .rpartition('a')  .replace('a', '$&')  .replace(' ', '', 1)  .join(['1', '2'])  .find('a')  .rfind('a')  .count('a')
  .index('a')  .isdigit()  .isalpha()  .isalnum()  .isspace()  .format(1)  .items()  .keys()  .values()  .items()|list  .keys()[0]
  .get('a')  .get('z', 1)  .copy()  .append(1)  .update({})  .pop  .a  .a.b  .type.keys is callable  ['items'] is callable  ['pop']  ['a']  [0]
  [-1]  [9]  .0  [1:]  [:-1]  [::-1]  [-2:9]  [3:0:-2]  [none]`);
const OPERATORS = words("+  -  *  /  //  ~  ==  !=  <  <=  >  >=  in  not in  and  or");
const USES = [
  ...words(`
    x  not x  -x  [x]  (x, 1)  {'k': x}  1 if x else 2  1 if x  '%s.' % [x]  '%s %r' % (x, x)  '%d%s' % (x, '')  '{} {k}'.format(x, k=x)  x ** 2
    dict(x)  dict(k=x)  namespace(k=x).k  range(x)|list  0 < x < 3  'a' + x ~ 'b'  'a' ~ x + 'b'  ['a', 'b'][x]  {'a': 1}[x]`).map(
    printed,
  ),
  "{% for each in x %}{{ loop.index }}{{ each }}{{ loop.last }}{{ loop.previtem }}{% else %}none{% endfor %}",
  "{% for a, b in x %}{{ a }}{{ b }}{% endfor %}",
  "{% macro f(a, b=x) %}{{ a }}{{ b }}{% endmacro %}{{ f() }}{{ f(x, none) }}",
];

const contextOf = (values) =>
  `{${[...Object.entries(values).flatMap(([name, json]) => (json ? [`"${name}": ${json}`] : [])), '"messages": []']}}`;
const SINGLES = VALUES.map((x) => contextOf({ x }));
const PAIRS = VALUES.flatMap((x) => VALUES.map((y) => contextOf({ x, y })));

/** For each source, its text in each context, or null where it fails. */
function inPython(sources, contexts) {
  const folder = scratch({ ...sources });
  return python("texts", { templates: sources.map((_, at) => join(folder, String(at))), contexts });
}

function ours(source, context) {
  try {
    return renderJinja(source, context);
  } catch {
    return null;
  }
}

test.for([
  ["filters", FILTERS.map((filter) => printed(`x|${filter}`)), SINGLES],
  ["tests", TESTS.map((name) => printed(`x is ${name}`)), SINGLES],
  ["methods, items and slices", MEMBERS.map((member) => printed(`x${member}`)), SINGLES],
  ["operators", [...OPERATORS.map((operator) => `x ${operator} y`), "x is string or x % y"].map(printed), PAIRS],
  ["other uses of a value", USES, SINGLES],
])("%s give Python's text, and fail where Python does", async ([name, sources, contexts]) => {
  const texts = await inPython(sources, contexts);
  const differences = sources.flatMap((source, row) =>
    contexts.flatMap((context, column) => {
      // A function prints with its address in memory.
      const both = [ours(source, context), texts[row][column]].map((text) =>
        text?.replace(/^<(function|built-in .*)>$/, "f"),
      );
      return both[0] === both[1] ? [] : [`${source} on ${context}: ours and Python's are ${JSON.stringify(both)}`];
    }),
  );
  expect(differences).toEqual([]);
  expect(sources.filter((_, row) => texts[row].every((text) => text === null)).length).toBeLessThan(
    sources.length / 10,
  );
  console.log(`${name}: ${sources.length * contexts.length} cases`);
});

test("the unit tests' examples have Python's text, and what they call unsupported is valid Jinja", async () => {
  const texts = await inPython(
    [...EXAMPLES, ...UNSUPPORTED].map(([source]) => source),
    [contextOf({})],
  );
  expect(EXAMPLES.map(([source], at) => [source, texts[at][0]])).toEqual(EXAMPLES);
  expect(UNSUPPORTED.filter((_, at) => texts[EXAMPLES.length + at][0] === null)).toEqual([]);
});
