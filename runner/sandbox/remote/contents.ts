// What an image from Dockerfile.tool says of itself, so that a run can tell whether it holds the agent asked for.
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { z } from "zod";
import { digestOf } from "../../../common/digest.js";
import { packageFile } from "../../../common/files.js";
import type { AgentNeeds } from "../provider.js";

/** In the sidecar's folder. */
export const CONTENTS_FILE = "contents.json";

export const contentsSchema = z.object({
  /** The digest of the bundle. */
  sidecar: z.string(),
  preset: z.string(),
  /** Stands for the preset's packages, on this architecture. */
  build: z.string().nullable(),
  arch: z.string(),
});
export type Contents = z.output<typeof contentsSchema>;

export async function contentsFor(agent: AgentNeeds | undefined): Promise<Contents> {
  return {
    sidecar: digestOf(await readFile(packageFile("dist/sidecar.cjs"), "utf8")),
    preset: agent?.name ?? "builtin",
    build: agent ? basename(agent.folder) : null,
    arch: process.arch,
  };
}

/** Why an image that holds `found` cannot serve a run that needs `wanted`. Every image has the built-in agent. */
export function mismatch(found: Contents, wanted: Contents): string | null {
  if (found.sidecar !== wanted.sidecar) return "it was built from another version of Rollcage";
  if (wanted.build === null) return null;
  const isSame = found.arch === wanted.arch ? found.build === wanted.build : found.preset === wanted.preset;
  if (isSame) return null;
  return found.preset === wanted.preset
    ? `it holds another version of ${wanted.preset}`
    : `it holds ${found.preset}, not ${wanted.preset}`;
}
