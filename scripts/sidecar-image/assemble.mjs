// Takes a preset and a folder, and puts there what Dockerfile.tool's image holds.
import { execFileSync } from "node:child_process";
import { copyFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

const [preset, folder] = process.argv.slice(2);
const common = { bundle: true, platform: "node", target: "node20", logLevel: "warning" };

execFileSync(process.execPath, ["scripts/sidecar-image/bundle.mjs", "dist/sidecar.cjs"], { stdio: "inherit" });
const parts = ["src/app/agent", "runner/sandbox/remote/runtime", "runner/sandbox/remote/contents"];
const stdin = { contents: parts.map((part) => `export * from "./${part}.ts";`).join("\n"), resolveDir: "." };
await build({ ...common, stdin, format: "esm", packages: "external", outfile: "dist/parts.mjs" });
const { buildAgent, portableSidecar, contentsFor, CONTENTS_FILE } = await import("../../dist/parts.mjs");

const { needs } = await buildAgent({ agent: preset }, new AbortController().signal).catch((error) => {
  console.error(error.message);
  process.exit(2);
});
const copy = (from, to) => execFileSync("cp", ["-a", `${from}/.`, to]);
copy(await portableSidecar(), folder);
if (needs) copy(needs.folder, join(folder, "agent"));
writeFileSync(join(folder, CONTENTS_FILE), JSON.stringify(await contentsFor(needs)));

// The loader's own name depends on the architecture, and the image's ENTRYPOINT cannot.
const lib = join(folder, "lib");
const loader = readdirSync(lib).find((name) => name.startsWith("ld-"));
copyFileSync(join(lib, loader), join(lib, "ld.so"));
