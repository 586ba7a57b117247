import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { HttpClient } from "../../../common/http/client.js";
import { listen } from "../../support/engine.js";

/** The server quotes each request back, and redirects it to itself. */
async function echoed(path, options) {
  const origin = await listen(
    createServer(({ method, url, headers }, response) =>
      response
        .writeHead(307, { location: "/other" })
        .end(`${method} ${url} ${headers["x-auth"] ?? headers.authorization}`),
    ),
  );
  const client = new HttpClient(origin + path, options);
  onTestFinished(() => client.close());
  return client;
}

test("a route keeps the base's prefix and query, no route is the URL itself, and a redirect is not followed", async () => {
  const client = await echoed("/base/?a=1", { key: "k3y" });
  expect(await client.read({ route: "/x?b=2" })).toMatchObject({ status: 307, text: "GET /base/x?a=1&b=2 Bearer k3y" });
  expect(await client.read({ body: "{}" })).toMatchObject({ text: "POST /base/?a=1 Bearer k3y", isCut: false });
  expect(await client.read({ method: "DELETE" }, 6)).toMatchObject({ text: "DELETE", isCut: true });
});

test("an excerpt hides the query and even a short key, before it is cut", async () => {
  const client = await echoed("/?token=in-the-query", { key: "k3y", keyHeader: "x-auth" });
  expect(client.excerpt((await client.read({})).text)).toBe("GET /?[secret] [secret]");
  expect(client.excerpt("bad in-the-query", 8)).toBe("bad [sec");
  expect(client.address).not.toContain("token");
});
