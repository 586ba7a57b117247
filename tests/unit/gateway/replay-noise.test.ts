import { readdirSync, readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { compareCalls } from "../../../gateway/replay/compare.js";
import { StaleNames } from "../../../gateway/replay/stale-names.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { withoutNoise } from "../../../sidecar/link/noise.js";
import { fuzzing } from "../../support/fuzz.js";
import { compareResults, replyCalling } from "../../support/noise.js";

/** Two texts from one, in which `«a|b»` is `a` in the first and `b` in the second. */
const pair = (text) => ["$1", "$2"].map((side) => text.replace(/«([^|]*)\|([^»]*)»/g, side));
const compare = (command, text, tool) => compareResults(command, ...pair(text), tool);
const inJson = (text) => JSON.stringify({ returncode: 0, output: text });
const hex = (length) => fc.stringMatching(new RegExp(`^[0-9a-f]{${length}}$`));
const AGENT = "«01a2ce45-ea21-7263-aee8-ec50fb4aff1f|01a2ce46-25cb-7be1-98b6-cdbbcbada432»";
const SESSION =
  "Chunk ID: «dd6dcb|6f3d49»\nWall time: «0.3014|0.3031» seconds\nProcess running with session ID «46648|4184»\n";

const NOISE = [
  ["date", "«Thu Dec 31 23:59:58 UTC 2026|Fri Jan  1 00:00:03 UTC 2027»"],
  ["date +%s", "«1798757094|1798757236»"],
  ["ls -l", "-rw-r--r-- 1 agent agent 18 «Dec 31 22:39|Jan  1 09:41» add.sh"],
  ["pytest", "«=|»======= 1 failed, 1 passed in «9.19|10.10»s ========"],
  ["pytest", "where <calc.Calc object at «0x7ffb3798cbd0|0x7f3dee7f3750»> = Calc()"],
  ["go test", "a_test.go:4: /tmp/TestAdd«3739645553|188142123»/001\nok  \tcalc\t«0.005|0.015»s"],
  ["go test", "goroutine «18|4» [running]:\ncalc.TestPanics(«0x61ce9a6a248|0x221f83aea248»?)"],
  ["python3 -m timeit", "1000 loops, best of 5: «915 nsec|1.37 usec» per loop"],
  ["mktemp", "/tmp/tmp.«snm5BAODYz|AHkN8fnABH»"],
  ["gcc a.c", "/usr/bin/ld: /tmp/cc«qMcD5D|OyomGC».o: in function"],
  ["echo $$", "«9|12»"],
  ["ps aux", "agent   «  98  0.0| 104 12.5»  0.1  «2484   916|2488  1020» ?  «S    22:43|R    22:45»   0:00 sleep 30"],
  ["ps -ef", "agent  «  9  2  0 22:43| 12  3 18 22:45» ?        00:00:00 sleep 30"],
  ["pgrep -a sleep", "«9|12» sleep 30"],
  [
    "time make",
    "«0.09|0.11»user 0.02system 0:00.64elapsed «17|9»%CPU (0avgtext+0avgdata «13500|13488»maxresident)k\n" +
      "0inputs+0outputs (0major+«9370|9368»minor)pagefaults 0swaps",
  ],
  ["git commit", "[main «3a2b673|3186616»] Fix"],
  ["git log --oneline", "«3a2b673|3186616» Fix\n«85623eb|fae5848» Start"],
  ["rg add", "«a.md:add\nb.md:add|b.md:add\na.md:add»\n"],
  ["python3 serve.py", "Listening on 127.0.0.1:«33323|42921»"],
];

const DIFFERENCES = [
  ["pytest", "«1|2» passed in 0.19s"],
  ["wc -c a; git log --oneline", "«1234567|1234568» a"],
  ["git log --oneline; md5sum a | cut -c1-8", "«3b7b4c22|5b94e9c1»"],
  ["git show", "index «3a2b673|3186616»..85623eb 100644"],
  ["git show", "index 85623eb..«3a2b673|3186616» 100644"],
  ["git rev-parse --short main work", "«3a2b673|3186616»\n«3a2b673|fae5848»"],
  ["cat digest", "«3a2b673|318661f» a"],
  ["ls /tmp/*", "/tmp/tests_«passed|failed»"],
  ["python3 born.py", "«1987-03-04|1991-06-07»"],
  ["python3 serve.py", "Listening on port «8000|8001»"],
  ["python3 ids.py", `Session ID: ${AGENT}`],
  ["python3 clock.py", "«1798757236000|1798757094000»"],
  ["echo $$; ls | wc -l", "9\n«3|4»"],
  ["ps aux", "agent  98  0.0  0.1  2484   916 ?  «S|Z»    22:43   0:00 sleep 30"],
  ['echo "took $RANDOM ms"', "took «197|130» ms"],
  ["cat list", "«a\nb|b\na»\n"],
  ["find . | shuf", "«a\nb|b\na»\n"],
  ["rg add", "a.md:add\n«b|a».md:add\nb.md:add\n"],
  ["gcc a.c", "a.c:«12:34|12:35»: error"],
];

describe.each([
  ["as text", (text) => text],
  ["in JSON", inJson],
])("a result %s", (_, wrap) => {
  const differenceOf = (command, text) => compareResults(command, ...pair(text).map(wrap)).difference;
  test.each(NOISE)("of %s has noise: %j", (command, text) => expect(differenceOf(command, text)).toBeNull());
  test.each(DIFFERENCES)("of %s differs: %j", (command, text) =>
    expect(differenceOf(command, text)).toMatch(/^the result of bash differs: .* became /),
  );
});

test("what an agent puts around a result is noise, even where the command draws at random", () => {
  expect(compare("shuf -n1 one-line", `${SESSION}Output:\n7`).difference).toBeNull();
  expect(compare("shuf -n1 lines", `${SESSION}Output:\n«7|8»`).difference).toContain("became");
});

test("a first call can have another date and other commits, and no other words or tools", () => {
  const call = (content, description = "Runs it.") => ({
    messages: [{ role: "system", content }],
    tools: [{ type: "function", function: { name: "bash", description } }],
  });
  const [was, now] = pair("Today is «2026-12-31|2027-01-01».\nRecent commits:\n«3c23345|106e86f» start");
  expect(compareCalls(call(was), call(now), undefined).difference).toBeNull();
  expect(compareCalls(call(was), call(`${now}s`), undefined).difference).toMatch(/^the system message differs/);
  expect(compareCalls(call(was), call(now, "Ends it."), undefined).difference).toBe('the tool "bash" was changed');
});

describe("for any input", () => {
  const COMMANDS = fc.constantFrom("", "git log", "ps aux", "rg a", "date +%s; echo $$");

  test("an image's digest is never noise", () => {
    const label = fc.constantFrom("", "commit ", "/tmp/", "pid ", "/.qwen/tmp/", " at 0x");
    const property = fc.property(COMMANDS, label, hex(64), hex(64), (command, before, one, other) => {
      const [was, now] = [one, other].map((digest) => before + imageMark(digest));
      expect(compareResults(command, was, now).difference === null).toBe(one === other);
    });
    fc.assert(property, fuzzing(200));
  });

  test("lines of noise stay noise together, and hide no other line's difference", () => {
    const lines = fc.shuffledSubarray(NOISE.filter(([command]) => !/^(ps|git|rg|echo|date \+)/.test(command)));
    const property = fc.property(lines, fc.nat(), fc.nat(9999), fc.nat(9999), (chosen, at, one, other) => {
      const texts = chosen.map(([, text]) => text).toSpliced(at % (chosen.length + 1), 0, `«${one}|${other}» rows`);
      expect(compare("make", texts.join("\n")).difference === null).toBe(one === other);
    });
    fc.assert(property, fuzzing(200));
  });

  test("another verdict in a real test runner's log is never noise", () => {
    const folder = "tests/fixtures/test-logs/logs";
    const logs = readdirSync(folder).map((name) => readFileSync(`${folder}/${name}`, "utf8"));
    const VERDICT = /\b(?:ok|pass(?:ed)?|fail(?:ed)?)\b|\d+(?= (?:passed|failed))/gi;
    const places = logs.flatMap((log) => [...log.matchAll(VERDICT)]);
    const property = fc.property(COMMANDS, fc.constantFrom(...places), (command, { 0: word, index, input }) => {
      const other = /\d/.test(word) ? Number(word) + 1 : "skipped";
      const now = input.slice(0, index) + other + input.slice(index + word.length);
      expect(compareResults(command, input, now).difference).not.toBeNull();
    });
    fc.assert(property, fuzzing(300));
  });
});

// A pattern that took quadratic time would not end.
test.each([" ", "1", "1 ", "1:", "0a", "a.", "=", "\n", "\\n", "/tmp/", "/.qwen/tmp/", "git ", "make "])(
  "a long run of %j is read",
  (unit) => {
    const text = unit.repeat(150_000 / unit.length);
    expect(withoutNoise(`${text} in 1.5s`)).toMatch(/‹duration›$/);
    const found = compareResults(`${text}; ps; git log; echo $$`, `${text} a`, `${text} b`);
    expect(found.difference).toContain("became");
  },
);

describe("a name that has changed", () => {
  const namesAfter = (command, text) => new StaleNames(compare(command, text).staleNames);

  test.each([
    ["mktemp -d", "/tmp/tmp.«snm5BAODYz|AHkN8fnABH»", "cd /tmp/tmp.snm5BAODYz", "tmp.snm5BAODYz"],
    ["git log", `commit «${"3a2b673f".repeat(5)}|${"fae5848c".repeat(5)}»`, "git show 3a2b673", "3a2b673"],
    ["./serve", "pid «12|15»", "kill -9 12", "12"],
    ["./serve", "pid «12|15»", "head -12 log; kill 123", undefined],
    ["./serve", "pid «12|12» after «1|2»s", "kill 12", undefined],
    ["./run", "wrote run-«1798758783123|1798758799456».log", "cat run-1798758783123.log", "1798758783123"],
    ["./dump", "backup-2026-12-31T«23:13:03|23:19:44».sql", "wc backup-2026-12-31T23:13:03.sql", "2026-12-31T23:13:03"],
    ["./run", "outputs/«2026-12-30|2026-12-31»/train.log", "tail outputs/2026-12-30/train.log", "2026-12-30"],
    ["ls", "«2026-12-30|2026-12-31»", "cd 2026-12-30", "2026-12-30"],
    ["date -I", "«2026-12-30|2026-12-31»", "echo '## 1.2 (2026-12-30)' >> CHANGES", undefined],
  ])("after %s and %j, in %j", (command, text, next, used) => {
    expect(namesAfter(command, text).usedBy({ reply: replyCalling({ command: next }) })).toBe(used);
  });

  test("counts in text only for an agent that has no tools", () => {
    const names = namesAfter("git commit", "[main «3a2b673|3186616»] Fix");
    const reply = { ...replyCalling({ command: "ls" }), content: "It is 3a2b673." };
    const answer = { ...reply, toolCalls: [] };
    const turns = [
      { reply, offeredTools: true },
      { reply: answer, offeredTools: true },
      { reply: answer, offeredTools: false },
    ];
    expect(turns.map((turn) => names.usedBy(turn))).toEqual([undefined, undefined, "3a2b673"]);
  });

  test.each([
    [SESSION, '{"session_id":«46648|4184»,"yield_time_ms":46648}'],
    [`{"agent_id":"${AGENT}","nickname":"«Carver|Hegel»"}`, `{"targets":["${AGENT}"]}`],
    [
      `saved to: /home/agent/.claude/projects/-workspace/${AGENT}/tool-results/«bp4cdgeu6|b0rp5yfrk».txt\n`,
      `{"command":"cd ~/.claude/projects/*/${AGENT}/tool-results\\n«bp4cdgeu6|b0rp5yfrk».txt"}`,
    ],
  ])("is given to the agent as it is now, if it is the agent's own: %j", (result, args) => {
    const [was, now] = pair(args).map((text) => replyCalling(JSON.parse(text)));
    const names = namesAfter("make", result);
    expect([names.forAgent(was), names.usedBy({ reply: was })]).toEqual([now, undefined]);
  });
});
