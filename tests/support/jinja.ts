// Examples of Jinja. `npm run test:families` holds them to Python's.
import { parseObjectExactly } from "../../common/spellings.js";
import { compileJinja } from "../../gateway/model/jinja/jinja.js";

export const renderJinja = (source, json = "{}", now = new Date()) =>
  compileJinja(source)({ given: parseObjectExactly(json), shield: String, own: {}, now });

/** A template and its text, or null if it fails. */
export const EXAMPLES = [
  // Printing and comparing
  [`{{ {'b': [true, none, "it's", 2.0]} }} {{ 'a' ~ (1, 'b') }}`, `{'b': [True, None, "it's", 2.0]} a(1, 'b')`],
  [
    "{{ {'é': [], 'B': [1]} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}",
    '{\n "B": [\n  1\n ],\n "\\u00e9": []\n}',
  ],
  ["{{ {'a': '<é>'} | tojson }}", '{"a": "<é>"}'],
  ["{{ [1] == [1] }} {{ '1' == 1 }} {{ 1 == 1.0 }} {{ {} is iterable }}", "True False True True"],
  ["{{ [] or {} or '' or 0 or 'last' }} {{ 'a' and [] }}", "last []"],
  ["{{ 4 / 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 2 ** 70 }}", "2.0 -4 2 1180591620717411303424"],
  ["{{ 3 > 2 > 1 }} {{ (3 > 2) > 1 }}", "True False"],
  ["{{ 'a' + 1 ~ 2 ~ 'b' + 'c' }} {{ (1 + 2) ~ 'b' }}", "a12bc 3b"],
  ["{{ 'a' + 1 }}", null],
  ["{{ '<'|safe + '>' }}", "<&gt;"],
  // Strings
  ["[{{ '\x85\ufeffa ' | trim }}|{{ '\\n a\\n'.strip('\\n') }}]", "[\ufeffa| a]"],
  [
    "{{ '🙂ab' | length }} {{ '🙂ab'[1:] }} {{ ' a  b '.split() }} {{ 'a.b.c'.rsplit('.', 1) }}",
    "3 ab ['a', 'b'] ['a.b', 'c']",
  ],
  // Keys named like methods
  [
    "{% set d = {'items': 1, 'get': 2} %}{% for k, v in d.items() %}{{ k }}{{ d.get(k) }}{% endfor %}{{ d['items'] }}",
    "items1get21",
  ],
  ["{{ {'pop': 1}.pop is defined }} {{ {}.constructor is defined }} {{ 'a'.length is defined }}", "False False False"],
  ["{% set list = [] %}{{ list.append(1) }}", null],
  // Functions and tests
  [
    "{{ dict(a=1) }} {{ dict({'a': 1}, b=2) }} {{ dict([('a', 1)], **{'a': 2}) }}",
    "{'a': 1} {'a': 1, 'b': 2} {'a': 2}",
  ],
  ["{{ dict.fromkeys(['a', 'b', 'a']) | list }}", "['a', 'b']"],
  ["{{ 0 is sameas false }} {{ false is sameas false and 1 is not in [2] }}", "False True"],
  ["{{ not 1 is string }} {{ 'a' | length is odd }} {{ 1 + 1 is odd }}", "True True 2"],
  ["{{ 'yes' if [] | select else 'no' }} {{ [1, 0, 2] | select | map('string') | join }}", "yes 12"],
  ["{{ raise_exception('no') }}", null],
  ["{% if false %}{{ 1 | no_such_filter }}{% endif %}a", "a"],
  // Undefined
  ["[{{ missing }}{{ {}.a }}{{ [][0] }}{{ none.a }}{{ 'a' if false }}{{ missing | length }}]", "[0]"],
  ["{{ missing | default('d') }} {{ none | default('d') }} {{ '' | default('d', true) }}", "d None d"],
  ["{{ missing.a }}", null],
  ["{{ 'a' + missing }}", null],
  ["{{ missing | tojson }}", null],
  // Scopes and loops
  ["{% for n in [1, 2] %}{% if n == 1 %}{% set a = 'x' %}{% endif %}{{ a }};{% endfor %}", "x;;"],
  ["{% set a = 0 %}{% for n in [1, 2] %}{% set a = a + n %}{{ a }}{% endfor %}{{ a }}", "120"],
  ["{% set s = namespace(a=0) %}{% for n in [1, 2] %}{% set s.a = s.a + n %}{% endfor %}{{ s.a }}", "3"],
  ["{% for n in [1, 2, 3] %}{{ n }}{% if n == 2 %}{% break %}{% endif %},{% endfor %}", "1,2"],
  [
    "{% for n in [1, 2, 3] if n != 2 %}{{ loop.index }}{% if loop.first %}{% continue %}{% endif %}{{ loop.last }}{% endfor %}",
    "12True",
  ],
  ["{% for n in missing if n %}x{% else %}none{% endfor %}", "none"],
  ["{% for a in [1] %}{% for b in [1, 2] %}{% endfor %}{{ loop.length }}{% endfor %}{{ a }}", "1"],
  ["{% macro f() %}{{ n }}{{ a }}{% endmacro %}{% set a = 'a' %}{% for n in [1] %}{{ f() }}{% endfor %}", "a"],
  ["{% macro f(n, s='.') %}{{ n }}{{ s }}{{ f(n - 1, s=s) if n }}{% endmacro %}{{ f(2) | length }}", "6"],
  ["{% macro f() %}<{{ caller(1) }}>{% endmacro %}{% call(n) f() %}{{ n }}{% endcall %}", "<1>"],
  ["{% set a, b = 1, 2 %}{% set c %} {{ a }} {% endset %}{% filter upper %}x{{ c }}{{ b }}{% endfilter %}", "X 1 2"],
  ["{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}", "1"],
  // Whitespace
  ["  {% if true %}\n  a\n\t{% endif %}\n\nb\n", "  a\n\nb"],
  ["a {% if true %} b {% endif %} c\n  {{ 1 }}\n", "a  b  c\n  1"],
  ["a \n{%- if true -%}\n b \n{{- 1 -}}\n c{% endif %}", "ab1c"],
  ["a\n  {# note #}\nb {#- note -#} c\r\nd", "a\nbc\nd"],
  ["{{ 'a\n  {% b %}\n' }}-}\n{{ {'a': {'b': 1}} }}", "a\n  {% b %}\n-}\n{'a': {'b': 1}}"],
];

/** Valid Jinja that is refused, and what the error names. */
export const UNSUPPORTED = [
  ["{{ 'a' | wordwrap(3) }}", "wordwrap"],
  ["{{ 'a' is filter }}", "filter"],
  ["{{ 'a'.zfill(3) }}", "zfill"],
  ["{{ '%5d' % 1 }}", "%5"],
  ["{{ '{:>3}'.format(1) }}", "{:>3}"],
  ["{{ strftime_now('%j') }}", "%j"],
  ["{% raw %}a{% endraw %}", "raw"],
  ["{% with a = 1 %}{% endwith %}", "with"],
  ["{% for a in [] recursive %}{% endfor %}", "recursive"],
  ["{{ cycler(1, 2).next() }}", "cycler"],
  ["{%+ if true %}{% endif %}", "{% +"],
  ["{{ ('a',) }}", "a , )"],
  ["{{ 1e3 }}", "e3"],
  ["{{ '\\d' }}", "escaped character: d"],
];
