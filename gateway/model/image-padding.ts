// Gemma 3's processor puts a blank line on each side of an image, and makes one token of that and any newline beside it.
// So the template writes those lines, and they are taken out again of what an engine is sent.
import type { Tokenizer } from "./tokenizer.js";

export const PADDING = "\n\n";
const LONGEST_RUN = 64;

/** For each token of newlines, the ids that are left of it without the padding. */
export async function unpaddedIds(tokenizer: Tokenizer): Promise<Map<number, readonly number[]>> {
  const left = new Map<number, readonly number[]>();
  for (let run = ""; run.length < LONGEST_RUN; run += "\n") {
    const [id, ...others] = await tokenizer.encode(run + PADDING);
    if (id !== undefined && others.length === 0) left.set(id, [...(await tokenizer.encode(run))]);
  }
  return left;
}
