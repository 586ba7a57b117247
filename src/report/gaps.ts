// The gap between trainers' logprobs and the recorded ones, over all their checks.
import type { Version } from "../../common/api.js";
import { groupBy } from "../../common/group-by.js";
import type { GapPart, StoredCheck } from "../records/ledger-file.js";

export type Gap = GapPart & { readonly run_id: string };

/** The checks of a run that found one cause. */
export interface GapFault {
  readonly run_id: string;
  readonly cause: string;
  /** The trainer's at the first of them, and at the last. */
  readonly first_version: Version | null;
  readonly last_version: Version | null;
  readonly checks: number;
  /** The last one's. */
  readonly message: string;
}

const grouped = <T>(items: readonly T[], keyOf: (item: T) => unknown[]): [T, ...T[]][] =>
  [...groupBy(items, (item) => JSON.stringify(keyOf(item))).values()] as [T, ...T[]][];

/** In the order that they came. A version's tokens that were trained on late stand apart. */
export function gapsOf(checks: readonly StoredCheck[]): Gap[] {
  const parts = checks.flatMap(({ runId, parts }) => parts.map((part) => ({ run_id: runId, ...part })));
  const measured = parts.filter(({ tokens }) => tokens > 0);
  return grouped(measured, (part) => [part.run_id, part.version, part.replica, part.present]).map((same) => {
    const tokens = same.reduce((sum, part) => sum + part.tokens, 0);
    const meanOf = (key: "mean" | "bias"): number =>
      same.reduce((sum, part) => sum + part[key] * part.tokens, 0) / tokens;
    const largest = same.reduce((most, part) => Math.max(most, part.largest), 0);
    return { ...same[0], tokens, mean: meanOf("mean"), largest, bias: meanOf("bias") };
  });
}

export function faultsOf(checks: readonly StoredCheck[]): GapFault[] {
  const faults = checks.flatMap(({ runId, version, fault }) => (fault ? [{ runId, version, ...fault }] : []));
  return grouped(faults, ({ runId, cause }) => [runId, cause]).map((same) => {
    const { runId, cause, version, message } = same.at(-1) ?? same[0];
    return {
      run_id: runId,
      cause,
      first_version: same[0].version,
      last_version: version,
      checks: same.length,
      message,
    };
  });
}

export function faultText({ first_version: first, last_version: last, checks, message }: GapFault): string {
  const when = first === null ? "" : first === last ? ` at version ${first}` : ` from version ${first} to ${last}`;
  return `The trainer's check of logprobs failed${checks > 1 ? ` ${checks} times` : ""}${when}: ${message}`;
}
