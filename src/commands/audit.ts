import { setImmediate } from "node:timers/promises";
import { log } from "../../common/log.js";
import { auditSession } from "../../gateway/store/audit.js";
import type { Context } from "../app/context.js";
import { nameOf } from "../records/episode.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";

const ELSEWHERE = "its session is in another gateway's store; add a --store for that one";

export type AuditTotals = Record<"episodes" | "rows" | "trained" | "excluded" | "failed", number>;

/** Reports each problem when it is found, since a large store takes long. */
export async function audit(
  config: Config<"audit">,
  { cleanup, cancel }: Context,
  onProblem: (problem: string) => void,
): Promise<AuditTotals> {
  const reader = cleanup.own(new StoreReader(...config.store));
  const totals = { episodes: 0, rows: 0, trained: 0, excluded: 0, failed: 0 };
  for (const { exported, inSession } of reader.episodes()) {
    await setImmediate(null, { signal: cancel });
    const { trajectories: rows, excluded } = exported;
    const { trainedTokens, problems } = inSession((store, session) => auditSession(store, session, exported)) ?? {
      trainedTokens: 0,
      problems: rows.length > 0 ? [ELSEWHERE] : [],
    };
    for (const problem of problems) onProblem(`${nameOf(exported)}: ${problem}`);
    totals.episodes++;
    totals.rows += rows.length;
    totals.trained += trainedTokens;
    totals.excluded += excluded.reduce((sum, { tokens }) => sum + tokens, 0);
    if (problems.length > 0) totals.failed++;
  }
  if (reader.unfinished > 0) log.info(`${reader.unfinished} have not ended, so they are neither exported nor audited.`);
  return totals;
}
