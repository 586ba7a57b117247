// A turn as a row of `turns`, both ways.
import type { CallRecord, Turn } from "../turn/types.js";

export interface Timing {
  readonly startedAt: number;
  readonly endedAt: number;
}

/** With the columns of the tables that add to a turn. */
export interface TurnRow {
  turn: number;
  parent: number | null;
  keys: string;
  branch: string | null;
  label: Turn["label"];
  trainable: number;
  offered_tools: number;
  context_ids: Buffer;
  sampled_ids: Buffer;
  logprobs: Buffer;
  versions: string | null;
  images: string | null;
  prompt_length: number;
  reply_length: number;
  reply: string;
  prompt_digest: string;
  sample_digest: string;
  delivery: number | null;
  origin: Turn["origin"] | null;
  divergence: string | null;
}

export const toBlob = (values: Uint32Array | Float64Array): Buffer =>
  Buffer.from(values.buffer, values.byteOffset, values.byteLength);
/** Copies, because a blob need not be aligned. */
export const fromBlob = (blob: Uint8Array): ArrayBuffer => new Uint8Array(blob).buffer;

export function toTurn(row: TurnRow): Turn {
  return {
    index: row.turn,
    parent: row.parent,
    keys: JSON.parse(row.keys),
    branch: JSON.parse(row.branch ?? "null"),
    label: row.label,
    trainable: row.trainable === 1,
    offeredTools: row.offered_tools === 1,
    contextIds: new Uint32Array(fromBlob(row.context_ids)),
    images: row.images ? JSON.parse(row.images) : undefined,
    sampled: {
      ids: new Uint32Array(fromBlob(row.sampled_ids)),
      logprobs: new Float64Array(fromBlob(row.logprobs)),
      versions: row.versions ? JSON.parse(row.versions) : [{ tokens: row.reply_length, version: null, resumes: 0 }],
    },
    promptLength: row.prompt_length,
    replyLength: row.reply_length,
    reply: JSON.parse(row.reply),
    promptDigest: row.prompt_digest,
    sampleDigest: row.sample_digest,
    origin: row.origin ?? undefined,
    isVoid: row.divergence === null ? undefined : true,
    delivery: row.delivery,
  };
}

/** In the columns' order, since the driver binds by place faster than by name. */
export const toColumns = (id: string, turn: Turn, call: CallRecord, overrun: number, timing: Timing): unknown[] => [
  id,
  turn.index,
  turn.parent,
  JSON.stringify(turn.keys),
  turn.branch && JSON.stringify(turn.branch),
  turn.label,
  Number(turn.trainable),
  Number(turn.offeredTools),
  toBlob(turn.contextIds),
  toBlob(turn.sampled.ids),
  toBlob(turn.sampled.logprobs),
  overrun,
  turn.promptLength,
  turn.replyLength,
  JSON.stringify(call),
  JSON.stringify(turn.reply),
  turn.promptDigest,
  turn.sampleDigest,
  turn.delivery,
  timing.startedAt,
  timing.endedAt,
];
