// Every server here is the test's own, on loopback. Other addresses are only classified, never dialled.
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { AllowList } from "../../../runner/tools/allow-list.js";
import { fetchTool, PART_CHARS } from "../../../runner/tools/fetch.js";
import { htmlToText } from "../../../runner/tools/html.js";
import { searchTool } from "../../../runner/tools/search.js";
import { connectSearxng } from "../../../runner/tools/searxng.js";
import { MAX_PAGE_BYTES } from "../../../runner/tools/web.js";
import { buildResearchTools } from "../../../src/app/research-tools.js";
import { listen } from "../../support/engine.js";
import { never } from "../../support/runner.js";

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

  test("a page in a Windows code page keeps its quotes and dashes", async () => {
    const bytes = Buffer.from("\x93a\x94 \x96 \x805", "latin1");
    const { origin, host } = await site({ "/": page("text/plain; charset=windows-1252", bytes) });
    expect(await fetcher([host])(origin)).toBe("“a” – €5");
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
