// An npm registry with a few tiny packages, for the real npm.
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { create } from "tar";
import { listen } from "./engine.js";
import { scratch } from "./scratch.js";

/** Takes the text of each package's index.js. All have version 1.0.0. `env` points npm there, with an empty cache. */
export async function startRegistry(modules) {
  const [routes, integrity, asked] = [new Map(), {}, []];
  const url = await listen(
    createServer((request, response) => {
      asked.push(request.url);
      const body = routes.get(request.url);
      response.writeHead(body ? 200 : 404).end(body);
    }),
  );
  for (const [name, text] of Object.entries(modules)) {
    const manifest = { name, version: "1.0.0" };
    const cwd = scratch({ "package/package.json": JSON.stringify(manifest), "package/index.js": text });
    const tarball = await create({ cwd, gzip: true }, ["package"]).concat();
    integrity[name] = `sha512-${createHash("sha512").update(tarball).digest("base64")}`;
    const path = `/${name}/-/${name}-1.0.0.tgz`;
    const versions = { "1.0.0": { ...manifest, dist: { tarball: url + path, integrity: integrity[name] } } };
    routes.set(path, tarball).set(`/${name}`, JSON.stringify({ name, "dist-tags": { latest: "1.0.0" }, versions }));
  }
  const env = {
    npm_config_registry: url,
    npm_config_cache: scratch(),
    npm_config_fetch_retries: "0",
    npm_config_update_notifier: "false",
  };
  return { env, integrity, asked, routes };
}
