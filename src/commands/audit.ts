import { setImmediate } from "node:timers/promises";
import { printable } from "../../common/escape.js";
import { log } from "../../common/log.js";
import { auditRows } from "../../gateway/tree/audit.js";
import type { CommandContext } from "../app/context.js";
import { nameOf, StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";

const ELSEWHERE = "its session is in another gateway's store; add a --store for that one";

export async function audit(config: Config<"audit">, { cleanup, cancel }: CommandContext): Promise<number> {
  const reader = cleanup.own(new StoreReader(...config.store));
  const totals = { episodes: 0, rows: 0, trained: 0, excluded: 0, failed: 0 };
  for (const { exported, turns } of reader.episodes()) {
    await setImmediate(null, { signal: cancel });
    const { trajectories: rows, excluded } = exported;
    const evidence = turns();
    const { trainedTokens, problems } = evidence
      ? auditRows(rows, evidence)
      : { trainedTokens: 0, problems: rows.length > 0 ? [ELSEWHERE] : [] };
    for (const problem of problems) console.log(printable(`${nameOf(exported)}: ${problem}`));
    totals.episodes++;
    totals.rows += rows.length;
    totals.trained += trainedTokens;
    totals.excluded += excluded.reduce((sum, { tokens }) => sum + tokens, 0);
    if (problems.length > 0) totals.failed++;
  }
  if (reader.unfinished > 0) log.info(`${reader.unfinished} have not ended, so they are neither exported nor audited.`);
  const { episodes, rows, trained, excluded, failed } = totals;
  console.log(
    failed > 0
      ? `Audit failed for ${failed} of ${episodes} episodes.`
      : `Audit passed: ${episodes} episodes, ${rows} rows, ${trained} trained tokens, ${excluded} left out with a reason.`,
  );
  return failed > 0 ? 1 : 0;
}
