import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { AllowList } from "../../../runner/tools/allow-list.js";
import { readCorpus } from "../../../runner/tools/corpus.js";
import { corpusSearch } from "../../../runner/tools/corpus-search.js";
import { searchTool } from "../../../runner/tools/search.js";
import { jsonl, scratch } from "../../support/scratch.js";

const never = new AbortController().signal;

describe("the allow list", () => {
  test.each([
    ...["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200"],
    ...["168.63.129.16", "224.0.0.1", "255.255.255.255", "198.18.0.1", "::", "::1", "fe80::1", "fd00:ec2::254"],
    ...["::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::7f00:1", "64:ff9b::a00:1", "2002:7f00:1::", "fec0::1"],
  ])("%s is not public", (address) => {
    const any = new AllowList(["*"]);
    const url = new URL(`http://${address.includes(":") ? `[${address}]` : address}`);
    expect([any.mayDial(address, 80), any.mayAsk(url)]).toEqual([false, false]);
  });

  test.each([
    ["*", "http://8.8.8.8", true],
    ["*", "http://[2606:4700::1]", true],
    ["*", "http://0x7f.1", false],
    ["*", "http://2130706433", false],
    ["*", "http://a.test:22", false],
    ["A.test", "https://a.TEST./x", true],
    ["a.test", "http://b.a.test", false],
    ["a.test", "http://a.test.b.test", false],
    ["a.test", "http://8.8.8.8", false],
    ["*.a.test", "http://c.b.a.test", true],
    ["*.a.test", "http://ba.test", false],
    ["bücher.test:81", "http://bücher.test:81", true],
    ["a.test:81", "http://a.test", false],
    ["10.0.0.0/8", "http://10.9.9.9", true],
    ["10.0.0.0/8:81", "http://10.9.9.9:81", true],
    ["10.0.0.1", "http://10.0.0.2", false],
    ["[::1]:81", "http://[::1]:81", true],
    ["fd00::/8", "http://[fd00::1]", true],
  ])("with %s, asking for %s is %s", (entry, url, allowed) =>
    expect(new AllowList([entry]).mayAsk(new URL(url))).toBe(allowed),
  );

  test.each(["https://a.test", "a.test/docs", "a.test,b.test", "a*.test", "a.test:99999", "10.0.0.0/33", "127.1"])(
    "%s is refused",
    (entry) => expect(() => new AllowList([entry])).toThrow("is not a host"),
  );
});

describe("a corpus", () => {
  const read = (files, name = "") => readCorpus(join(scratch(files), name));

  test("a folder gives its documents and its rows, however they were saved", async () => {
    const rows = [
      { _id: 7, title: null, contents: "Seven." },
      { url: "https://a.test/", text: "Linked." },
    ];
    expect(
      await read({
        "a b.md": "\uFEFF# Heading\r\n\r\nBody.\r\n",
        "deep/page.html": "<h1>Page</h1><script>no()</script>",
        "rows.jsonl": `${jsonl(rows)}\n\n`,
        "empty.txt": "",
        "photo.png": "x",
        ".git/notes.txt": "Hidden.",
      }),
    ).toEqual([
      { url: "corpus:a%20b.md", title: "Heading", text: "# Heading\n\nBody." },
      { url: "corpus:deep/page.html", title: "Page", text: "Page" },
      { url: "corpus:7", title: "7", text: "Seven." },
      { url: "https://a.test/", title: "rows.jsonl/2", text: "Linked." },
    ]);
  });

  test.each([
    ['{"text": "a"}\n{"body": "b"}', "c.jsonl:2: a document needs text"],
    ['{"text": "a"}\n{"text": ["b"]}', "c.jsonl:2: text: must be text"],
    ['{"text": "a"}\n{"text"', "c.jsonl:2: not valid JSON"],
    ['{"id": 1, "text": "a"}\n{"id": "1", "text": "b"}', "c.jsonl:2: corpus:1 is also at"],
    ["", "holds no documents"],
  ])("%j is refused", (text, cause) => expect(read({ "c.jsonl": text }, "c.jsonl")).rejects.toThrow(cause));

  test("a rare word outweighs common ones, and a hit shows the passage that matched", async () => {
    const texts = [
      ...Array(8).fill("What is the name of it."),
      `${"Filler goes here. ".repeat(100)}The Zéppelin flew.`,
      "東京の天気",
    ];
    const tool = searchTool(corpusSearch(texts.map((text, at) => ({ url: `corpus:${at}`, title: "Doc", text }))));
    const hits = (await tool.call({ query: "what is the name of the ZEPPELIN?" }, never)).split("\n\n");
    expect([hits.length, hits[0]]).toEqual([5, expect.stringMatching(/^1\. Doc\ncorpus:8\nFiller.*Zéppelin flew\.$/)]);
    expect(await tool.call({ query: "天気" }, never)).toBe("1. Doc\ncorpus:9\n東京の天気");
    for (const query of ["__proto__ constructor", "?!"]) expect(await tool.call({ query }, never)).toBe("No results.");
    for (const query of [" ", "x".repeat(401), 5]) expect(await tool.call({ query }, never)).toMatch(/^Error: query/);
  });
});
