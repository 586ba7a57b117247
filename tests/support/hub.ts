// A double of the Hugging Face hub, which holds the private model owner/model.
import { hash } from "node:crypto";
import { createServer } from "node:http";
import { listen } from "./engine.js";

export const HUB_TOKEN = "token";

export async function serveHub(files) {
  const listing = Object.entries(files).map(([path, text]) => ({
    type: "file",
    path,
    size: Buffer.byteLength(text),
    oid: hash("sha1", `blob ${Buffer.byteLength(text)}\0${text}`),
    ...(path.endsWith("safetensors") && { lfs: { oid: hash("sha256", text) } }),
  }));
  const requests = [];
  const server = createServer(({ url, headers }, response) => {
    requests.push(url);
    if (!url.includes("owner/model") || headers.authorization !== `Bearer ${HUB_TOKEN}`)
      return response.writeHead(401).end();
    const listed = listing.filter(({ path }) => url.includes("recursive=true") || !path.includes("/"));
    response.end(url.startsWith("/api/") ? JSON.stringify(listed) : files[url.split("/resolve/main/")[1]]);
  });
  return { url: await listen(server), requests };
}
