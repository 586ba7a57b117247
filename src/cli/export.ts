import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import type { Config } from "../config/options.js";
import { InputError, messageOf } from "../shared/errors.js";
import { StoreReader } from "../store-reader.js";
import type { CommandContext } from "./context.js";
import { say } from "./terminal.js";

function* jsonLines(reader: StoreReader, withLogs: boolean): Generator<string> {
  for (const { exported, outputs } of reader.episodes()) {
    const kept = withLogs ? outputs() : undefined;
    const extra = withLogs && { agent_result: kept?.agentResult ?? null, logs: kept?.logs ?? null };
    yield `${JSON.stringify({ ...exported, ...extra })}\n`;
  }
}

export async function exportEpisodes(config: Config<"export">, { cleanup, cancel }: CommandContext): Promise<number> {
  const reader = cleanup.own(new StoreReader(config.store));
  const target = config.out === undefined ? process.stdout : createWriteStream(config.out);
  try {
    await pipeline(jsonLines(reader, config.logs), target, { signal: cancel });
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    // The reader has had enough, as `head` does.
    if (code === "EPIPE") return 0;
    throw syscall === "open" ? new InputError(`--out: ${messageOf(error)}`) : error;
  }
  if (reader.unfinished > 0)
    say(`Left out ${reader.unfinished} that have not ended: running episodes, or sessions not finalized.`);
  return 0;
}
