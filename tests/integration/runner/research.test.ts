// Every server here is the test's own, on loopback. Other addresses are only classified, never dialled.
import { createServer } from "node:http";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { AllowList } from "../../../runner/tools/allow-list.js";
import { readCorpus } from "../../../runner/tools/corpus.js";
import { corpusSearch } from "../../../runner/tools/corpus-search.js";
import { fetchTool, PART_CHARS } from "../../../runner/tools/fetch.js";
import { htmlToText } from "../../../runner/tools/html.js";
import { searchTool } from "../../../runner/tools/search.js";
import { connectSearxng } from "../../../runner/tools/searxng.js";
import { MAX_PAGE_BYTES } from "../../../runner/tools/web.js";
import { buildResearchTools } from "../../../src/app/research.js";
import { listen } from "../../support/engine.js";
import { never } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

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

describe("fetch", () => {
  async function site(pages) {
    const asked = [];
    const origin = await listen(
      createServer((request, response) => {
        asked.push(request.url);
        (pages[request.url] ?? (() => response.writeHead(500).end()))(response);
      }),
    );
    return { origin, asked, host: new URL(origin).host, port: new URL(origin).port };
  }
  const page = (type, body, more) => (response) => response.writeHead(200, { "content-type": type, ...more }).end(body);
  const redirect = (location) => (response) => response.writeHead(302, { location }).end();
  const resolve = async () => [{ address: "127.0.0.1", family: 4 }];
  const fetcher = (entries, more) => (url, start) =>
    fetchTool([], { allowed: new AllowList(entries), resolve, ...more }).call({ url, start }, never);

  test("pages are read as text, in parts", async () => {
    const html = `<html><head><meta charset="latin1"><title>T</title><script>no()</script></head><h1>Café</h1>
      <p>a &amp; <a href="/b">b</a></p><table><tr><td>1</td><td>2</td></tr><tr><td>3</td></tr></table>`;
    const { origin, host } = await site({
      "/": redirect("/page"),
      "/page": page("text/html", Buffer.from(html, "latin1")),
      "/bomb": page("text/plain", gzipSync("x".repeat(5 * MAX_PAGE_BYTES)), { "content-encoding": "gzip" }),
    });
    const get = fetcher([host]);
    expect(await get(origin)).toMatch(/^Café\n+a & b \[\/b\]\n+1 \| 2 \| ?\n3 \| ?$/);
    expect((await get(`${origin}/bomb`, "10")).slice(PART_CHARS - 1)).toMatch(/^x\n\[\d+ more .* start 8010\]$/);
    expect(await get(`${origin}/bomb`, MAX_PAGE_BYTES - 1)).toBe(`x\n[the page was cut at ${MAX_PAGE_BYTES} bytes]`);
  });

  test("a listed name with a private address is dialled only if the address is listed too", async () => {
    const { host, port, asked } = await site({ "/": page("text/plain", "inside") });
    const url = `http://wiki.test:${port}`;
    expect(await fetcher([`wiki.test:${port}`])(url)).toMatch(/^Error: .*private address/);
    expect(await fetcher([`*:${port}`])(url)).toMatch(/^Error: .*private address/);
    expect(asked).toEqual([]);
    expect(await fetcher([`wiki.test:${port}`, host])(url)).toBe("inside");
    expect(await fetcher([`localhost:${port}`])(`http://localhost:${port}`)).toBe("inside");
  });

  test("each redirect is checked, by name and by address", async () => {
    const closed = await site({});
    const { origin, host } = await site({
      "/address": redirect(closed.origin),
      "/name": redirect(`http://wiki.test:${closed.port}`),
      "/data": redirect("data:text/plain,hi"),
      "/loop": redirect("/loop"),
    });
    const get = fetcher([host, `wiki.test:${closed.port}`]);
    expect(await get(`${origin}/address`)).toBe(`Error: ${closed.host} is not an allowed host`);
    expect(await get(`${origin}/name`)).toMatch(/^Error: .*private address/);
    expect(await get(`${origin}/data`)).toMatch(/^Error: only http/);
    expect(await get(`${origin}/loop`)).toBe("Error: it redirects more than 5 times");
    expect(closed.asked).toEqual([]);
  });

  test("whatever goes wrong is an answer", async () => {
    const { origin, host } = await site({
      "/image": page("image/png", "x"),
      "/cut": (response) => response.destroy(),
      "/slow": (response) => response.write("a start"),
    });
    const urls = [`${origin}/image`, `${origin}/cut`, `${origin}/500`, `http://a:b@${host}`, "corpus:x", "x y", "", 7];
    for (const url of urls) expect(await fetcher([host])(url)).toMatch(/^Error: /);
    expect(await fetcher([host], { timeoutS: 0.1 })(`${origin}/slow`)).toBe("Error: it took over 0.1 s");
    expect(htmlToText(`top${"<b>".repeat(100_000)}`)).toMatch(/^top.*the rest of the page was cut/s);
    expect(htmlToText(`${"<blockquote><ul><li>".repeat(50)}a<br>b`)).toBe("a\nb");
  });
});

describe("a corpus", () => {
  const read = (files, name = "") => readCorpus(join(scratch(files), name), () => undefined);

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

describe("SearXNG, as a double", () => {
  const FOUND = { results: [{ url: "https://a.test/", title: "A", content: "one\ntwo" }], unresponsive_engines: [] };
  const ENGINES_DOWN = { results: [], unresponsive_engines: [["wiki", "timeout"]] };

  /** `answer` takes the query, and gives a status or a body. */
  async function searxng(answer = () => FOUND) {
    const server = { asked: [], answer };
    server.url = await listen(
      createServer((request, response) => {
        const url = new URL(request.url, "http://server");
        server.asked.push([url.pathname, Object.fromEntries(url.searchParams), request.headers.authorization]);
        const reply = server.answer(url.searchParams.get("q"));
        response.writeHead(typeof reply === "number" ? reply : 200).end(JSON.stringify(reply));
      }),
    );
    return server;
  }
  async function searcher({ url }) {
    const tool = searchTool(await connectSearxng({ url, retryDelaysMs: [0, 0] }, never));
    return (query) => tool.call({ query }, never);
  }

  test("a query stays text", async () => {
    const server = await searxng();
    const search = await searcher({ url: `${server.url}/sx/search?language=en` });
    expect(await search("!!g a&format=html\u0085<² :fr #é")).toBe("1. A\nhttps://a.test/\none two");
    const sent = { language: "en", q: "g a&format=html ² fr #é", format: "json" };
    expect(server.asked.at(-1)).toEqual(["/sx/search", sent, undefined]);
    expect(await search("!!")).toBe("No results.");
  });

  test.each([500, 429, 302, ENGINES_DOWN, "html"])(
    "%j is a fault only if every query gets it, for long",
    async (bad) => {
      const server = await searxng((query) => (query === "poison" ? bad : FOUND));
      const search = await searcher(server);
      expect(await search("poison")).toMatch(/^Error: this query/);
      let failuresLeft = 3;
      server.answer = () => (failuresLeft-- > 0 ? bad : FOUND);
      expect(await search("fine")).toMatch(/^1\. A/);
      server.answer = () => bad;
      await expect(search("fine")).rejects.toThrow(server.url);
    },
  );

  test("a query that gets an engine suspended for a while is no fault", async () => {
    let suspendedFor = 0;
    const server = await searxng((query) => {
      if (query === "poison") suspendedFor = 3;
      return suspendedFor-- > 0 ? ENGINES_DOWN : FOUND;
    });
    expect(await (await searcher(server))("poison")).toMatch(/^Error: this query/);
  });

  test("keys reach the server, and neither the run's identity nor an error", async () => {
    const server = await searxng();
    const search = `${server.url.replace("//", "//me:s%40cret@")}/?token=secret`;
    const open = () => buildResearchTools({ search, fetch_allow: [] }, never);
    expect((await open()).identity).toEqual({ search: server.url });
    onTestFinished(() => vi.unstubAllEnvs());
    vi.stubEnv("ROLLCAGE_SEARCH_KEY", "secret");
    server.answer = () => 403;
    await expect(open()).rejects.toThrow(`--search: ${server.url}/search: HTTP 403; SearXNG needs json`);
    expect(server.asked.map(([, { token }, authorization]) => [token, authorization])).toEqual([
      ["secret", `Basic ${btoa("me:s@cret")}`],
      ["secret", "Bearer secret"],
    ]);
  });
});
