import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";

const fromDist = {
  name: "from-dist",
  setup: (builder) =>
    builder.onResolve({ filter: /^\.\.\/\.\.\// }, ({ path }) => ({
      path: pathToFileURL(join("dist", path.slice("../../".length))).href,
      external: true,
    })),
};

/** Loads a file of tests/support, which takes the product from the build. */
export async function importHelpers(name) {
  const folder = mkdtempSync(join(tmpdir(), "rollcage-bench-"));
  const outfile = join(folder, `${name}.mjs`);
  await build({
    entryPoints: [`tests/support/${name}.ts`],
    format: "esm",
    platform: "node",
    bundle: true,
    plugins: [fromDist],
    outfile,
  });
  return import(outfile).finally(() => rmSync(folder, { recursive: true }));
}
