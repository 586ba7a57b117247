// An --agent-command is only text. What it runs lies in a --mount, and an edit there makes another agent.
import { digestOf } from "../../common/digest.js";
import { parseMounts } from "../../runner/sandbox/kinds/local/checks.js";
import { Contents } from "../../runner/sandbox/kinds/local/contents.js";
import { realPaths } from "../../runner/sandbox/kinds/local/layout.js";
import type { RunnerConfig } from "../settings/commands.js";

/** What a folder gathers through use, which must not keep a run from resuming, and packages, which are slow to read. */
const NOT_THE_AGENT =
  /^(\..*|__pycache__|venv|node_modules|site-packages|wandb|outputs|checkpoints|.*\.(log|out|jsonl|parquet))$/;

/** A digest of the mounts that the command names, if there are any. */
export async function mountedAgentDigest(
  { agent_command: command, mount }: RunnerConfig,
  privatePaths: readonly string[],
): Promise<string | undefined> {
  const named = parseMounts(mount, []).filter(({ target }) => command?.includes(target));
  if (named.length === 0) return undefined;
  const contents = new Contents(realPaths(privatePaths), NOT_THE_AGENT);
  const digests = await Promise.all(named.map(({ source }) => contents.of(source)));
  return digestOf(digests.sort()).slice(0, 16);
}
