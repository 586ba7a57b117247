import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { loadPreset } from "../../../runner/agents/load-preset.js";
import { cli } from "../../support/cli.js";
import { scratch } from "../../support/scratch.js";

/** An npm mirror that has other contents than the makers' under each of these versions of Codex. */
async function startMirror(versions) {
  const name = "@openai/codex";
  const tarballs = new Map(
    versions.map((version) => {
      const folder = scratch({ "package/package.json": JSON.stringify({ name, version }) });
      return [version, execFileSync("tar", ["-czf", "-", "-C", folder, "package"])];
    }),
  );
  const server = createServer(({ url }, response) => {
    const [, version] = url.match(/^\/files\/(.+)\.tgz$/) ?? [];
    const manifest = (version) => ({ name, version, dist: { tarball: `${origin}/files/${version}.tgz` } });
    if (!version)
      return response.end(
        JSON.stringify({ name, versions: Object.fromEntries(versions.map((v) => [v, manifest(v)])) }),
      );
    response.end(tarballs.get(version));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const origin = `http://127.0.0.1:${server.address().port}`;
  return origin;
}

test("a locked package comes from the user's mirror, and is refused if it differs; another version is taken as it is", async () => {
  const { version } = await loadPreset("codex");
  const mirror = await startMirror([version, "0.1.0"].map((each) => `${each}-linux-${process.arch}`));
  const env = {
    ROLLCAGE_CACHE: scratch(),
    npm_config_registry: mirror,
    npm_config_cache: scratch(),
    npm_config_fetch_retries: "0",
    npm_config_update_notifier: "false",
  };
  expect(await cli(["sidecar", "build", "codex"], { env })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("EINTEGRITY"),
  });

  const older = join(scratch({ "older.yaml": "extends: codex\nversion: 0.1.0" }), "older.yaml");
  const { code, stdout, stderr } = await cli(["sidecar", "build", older], { env });
  expect([code, stderr]).toEqual([0, expect.stringContaining("with no lock")]);
  expect(readdirSync(join(stdout.trim(), "node_modules/@openai"))).toEqual(["codex"]);
});
