// Which weights, and which replica, sampled each token of one reply.
import type { Version } from "../../common/api.js";
import { firstRuns, type TokenBatch, type VersionRun } from "../turn/tokens.js";
import type { EngineVersion } from "./engine.js";

interface Unsettled extends Pick<TokenBatch, "version" | "replica"> {
  tokens: number;
  /** The engine's own. */
  readonly label?: Version | undefined;
}

export class VersionLog {
  readonly runs: VersionRun[] = [];
  /** The latest of the engine's labels that is not what the trainer had announced. */
  mismatch: { readonly label: Version; readonly announced: Version } | null = null;
  private readonly unsettled: Unsettled[] = [];
  /** Where the latest request's tokens begin among those. */
  private requestAt = 0;

  startWith(runs: readonly VersionRun[], count: number): void {
    this.runs.push(...firstRuns(runs, count));
  }

  beginRequest(): void {
    this.requestAt = this.unsettled.length;
  }

  add(tokens: number, version: Unsettled["version"], replica: string | undefined): void {
    const last = this.unsettled.length > this.requestAt ? this.unsettled.at(-1) : undefined;
    if (last && last.version === version && last.replica === replica) last.tokens += tokens;
    else this.unsettled.push({ tokens, version, replica });
  }

  /** For the latest request's tokens. */
  label(labels: readonly EngineVersion[]): void {
    const edges = labels.flatMap(({ start, end }) => [start, end]);
    let at = 0;
    for (const run of this.unsettled.splice(this.requestAt))
      for (const runEnd = at + run.tokens; at < runEnd; ) {
        const next = Math.min(runEnd, ...edges.filter((edge) => edge > at));
        const label = labels.find(({ start, end }) => start <= at && at < end)?.version;
        this.unsettled.push({ ...run, tokens: next - at, label });
        at = next;
      }
  }

  /** After each request. `announced` holds where the engine has said nothing. */
  settle(announced: Version | null, resumes: number): void {
    for (const { tokens, label, replica, version: stated = announced } of this.unsettled.splice(0)) {
      // Engines keep their labels as text.
      const version = label === undefined || String(label) === String(stated) ? stated : label;
      if (version === label && announced !== null && label !== announced) this.mismatch = { label, announced };
      const last = this.runs.at(-1);
      if (last?.version === version && last.resumes === resumes && last.replica === replica)
        this.runs[this.runs.length - 1] = { ...last, tokens: last.tokens + tokens };
      else this.runs.push(replica === undefined ? { tokens, version, resumes } : { tokens, version, resumes, replica });
    }
    this.requestAt = 0;
  }
}
