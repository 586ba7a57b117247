import { pipeline } from "node:stream/promises";
import { setImmediate } from "node:timers/promises";
import { InputError } from "../../common/errors.js";
import { printableJson } from "../../common/escape.js";
import { log } from "../../common/log.js";
import type { Context } from "../app/context.js";
import type { Chunk } from "../export/format.js";
import { openFormat } from "../export/formats.js";
import { openOutput } from "../export/output.js";
import { counted } from "../observe/progress.js";
import { buildPicker } from "../records/find.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";

export async function exportEpisodes(config: Config<"export">, { cleanup, cancel }: Context): Promise<void> {
  const reader = cleanup.own(new StoreReader(...config.store));
  const format = await openFormat({ ...config, hasMetadata: reader.hasTaskMetadata });
  const filter = buildPicker(reader, config);
  const output = cleanup.own(await openOutput(config.out, config.store, cancel));
  if (format.binary && output.isTerminal)
    throw new InputError(`--format ${config.format} is binary, and would go to a terminal; give --out FILE`);

  let written = 0;
  const leftOut = new Map<string, number>();
  async function* chunks(): AsyncGenerator<Chunk> {
    for (const episode of reader.episodes({ needsLedger: !config.without_ledger })) {
      // Reading never waits, so a signal would not be heard otherwise.
      await setImmediate(null, { signal: cancel });
      const reason = filter(episode.header) ?? format.reasonToSkip(episode);
      if (reason === null) {
        for (const chunk of format.encode(episode)) yield output.isTerminal ? printableJson(String(chunk)) : chunk;
        written++;
      } else leftOut.set(reason, (leftOut.get(reason) ?? 0) + 1);
    }
    yield* format.end?.() ?? [];
  }

  const source = chunks();
  try {
    await pipeline(source, output.stream, { signal: cancel });
  } catch (error) {
    // The reader has had enough, as `head` does.
    if ((error as NodeJS.ErrnoException).code === "EPIPE") return;
    throw error;
  } finally {
    // A database cannot be closed in the middle of a query.
    await source.return(undefined);
  }
  output.commit();

  log.info([`Wrote ${counted(written, "episode")}.`, ...(format.notes?.() ?? [])].join("\n"));
  for (const [reason, count] of leftOut) log.info(`Left out ${count} ${reason}.`);
  if (reader.unfinished > 0)
    log.info(
      `Left out ${reader.unfinished} that have not ended: running episodes, or sessions not finalized, of any run in the store.`,
    );
  if (reader.replaced > 0) log.info(`Left out ${reader.replaced} that a later attempt has replaced.`);
  if (reader.unknown > 0)
    log.info(
      `Left out ${reader.unknown} that a runner opened and that no ledger here knows, which --without-ledger includes.`,
    );
  if (reader.idCollisions > 0)
    log.warn(
      `${reader.idCollisions} episodes have the episode_id of another, since separate runners gave them the same ids. Their session_id tells them apart, and a later group with an earlier one's id is exported as ID~2.`,
    );
}
