// The form of the copy of a session's result that a runner keeps when another gateway holds the session. Its routes and
// image files lie apart from its JSON, in parts that are named by their digests, and so does that JSON if it is long.
// So an image, or a start that rows share, is kept once, and no write is large.
import { createHash } from "node:crypto";
import { type SessionResult, sessionResultSchema } from "../../common/api.js";
import { holdersIn, readAll, type Stored, withStoredData } from "../../common/stored-bytes.js";

/** The runner's thread carries model calls, so it writes this much at a time. */
const PART_BYTES = 256 * 1024;

export type PartList = readonly (readonly [digest: string, size: number])[];

export interface SessionCopy {
  /** It is short, and lacks `oldest_resumes`, which is settled later. */
  readonly json: string;
  readonly digests: readonly string[];
  /** The part for each digest. */
  readonly chunks: readonly Uint8Array[];
}

interface Head {
  /** For each of `holdersIn` the result. */
  readonly layout?: readonly PartList[];
  /** Where the rest of a long one is. */
  readonly rest?: PartList;
}

const emptied = <Holder extends object>(holder: Holder): object => ({ ...holder, data: "" });

export function packCopy(result: SessionResult): SessionCopy {
  const parts = new Map<string, Uint8Array>();
  const inParts = (data: Uint8Array): PartList =>
    Array.from({ length: Math.ceil(data.length / PART_BYTES) }, (_, at) => {
      const bytes = data.subarray(at * PART_BYTES, (at + 1) * PART_BYTES);
      const digest = createHash("sha256").update(bytes).digest("hex");
      parts.set(digest, bytes);
      return [digest, bytes.length];
    });
  const { trajectories, images, oldest_resumes: _settledLater, ...others } = result;
  const whole = JSON.stringify({
    ...others,
    trajectories: trajectories.map((row) => ({
      ...row,
      routed_experts: row.routed_experts && emptied(row.routed_experts),
    })),
    images: images && Object.fromEntries(Object.entries(images).map(([digest, file]) => [digest, emptied(file)])),
    layout: holdersIn(result).map(({ data }) => inParts(data)),
  });
  const json = whole.length <= PART_BYTES ? whole : JSON.stringify({ rest: inParts(Buffer.from(whole)) });
  return { json, digests: [...parts.keys()], chunks: [...parts.values()] };
}

export const textOfCopy = ({ json }: SessionCopy, oldestResumes: number | null): string =>
  `{"oldest_resumes":${oldestResumes},${json.slice(1)}`;

/** Takes what `textOfCopy` gave. Routes and images are read on use. */
export function unpackCopy(text: string, find: (parts: PartList | undefined) => Stored): SessionResult | undefined {
  const head: Head | null = JSON.parse(text);
  if (!head) return undefined;
  const copy: Head = head.rest ? { ...JSON.parse(new TextDecoder().decode(readAll(find(head.rest)))), ...head } : head;
  // The schema fills in the fields that an older copy lacks.
  const result = sessionResultSchema.parse(copy);
  for (const [at, holder] of holdersIn(result).entries()) withStoredData(holder, find(copy.layout?.[at]));
  return result;
}
