import { parsePatch } from "diff/lib/patch/parse.js";
import { messageOf } from "../../../../common/errors.js";
import { filePathSchema, withoutNul } from "../../../task/fields.js";

export interface PatchedFile {
  /** Null for a file that the patch creates. */
  readonly from: string | null;
  /** Null for a file that it deletes. */
  readonly to: string | null;
}

const pathOf = (name: string | undefined, isAbsent = false): string | null =>
  isAbsent || name === undefined || name === "/dev/null" ? null : name.slice(name.indexOf("/") + 1).trimEnd();

export const patchedFiles = (patch: string): PatchedFile[] =>
  parsePatch(patch)
    .map((file) => ({ from: pathOf(file.oldFileName, file.isCreate), to: pathOf(file.newFileName, file.isDelete) }))
    .filter(({ from, to }) => from ?? to);

export const patchedPaths = (patch: string | null): string[] => [
  ...new Set(patchedFiles(patch ?? "").flatMap(({ from, to }) => [from ?? [], to ?? []].flat())),
];

const pathSchema = filePathSchema("the work folder");

function faultOf(patch: string): string | null {
  try {
    const paths = patchedPaths(patch);
    const outside = paths.find((path) => !pathSchema.safeParse(path).success);
    if (outside !== undefined) return `changes ${outside}, which is not a file in the work folder`;
    return paths.length > 0 ? null : "is not a unified diff: it names no file";
  } catch (error) {
    return `is not a unified diff: ${messageOf(error).slice(0, 200)}`;
  }
}

/** Blank text is no patch. Tables trim the last line break, without which git calls a patch corrupt. */
export const patchSchema = withoutNul
  .nullish()
  .transform((text) => (text?.trim() ? text.replace(/(?<!\n)$/, "\n") : null))
  .superRefine((patch, context) => {
    const fault = patch && faultOf(patch);
    if (fault) context.addIssue(fault);
  });

/** The system's git, blind to the repository and to all settings, since the agent can have changed those. */
export const GIT = "command -p env -i PATH=/usr/bin:/bin:/usr/local/bin GIT_DIR=/dev/null GIT_CONFIG_NOSYSTEM=1 git";
