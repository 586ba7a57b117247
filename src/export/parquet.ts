// One trajectory a row, beside its episode's fields.
import { ByteWriter, ParquetWriter } from "hyparquet-writer";
import type { Exclusion, ForkSource, RoutedExperts, Sampling, Trajectory } from "../../common/api.js";
import type { EpisodeHeader, StoredEpisode } from "../records/episode.js";
import type { Chunk, Format } from "./format.js";
import { binary, type Fields, float64, int8, int32, int64, jsonText, list, string, struct } from "./parquet-types.js";

/** A group is held in memory until it is written. Smaller ones make a longer footer, which is held until the end. */
const ROW_GROUP_BYTES = 8 * 1024 * 1024;
/** What a row's short columns take while it is held. */
const ROW_BYTES = 1024;

/** An image as `datasets` stores one. */
interface ImageCell {
  readonly bytes: Uint8Array | undefined;
  readonly path?: string;
}
/** Has `datasets` decode that column. */
const IMAGE_FEATURES = {
  key: "huggingface",
  value: JSON.stringify({ info: { features: { image_files: [{ _type: "Image" }] } } }),
};

interface Row extends EpisodeHeader, Trajectory {
  readonly excluded: readonly Exclusion[];
  /** One for each of `images`. */
  readonly image_files: readonly ImageCell[] | undefined;
}

/** A field with no column here fails to compile. */
const COLUMNS: Fields<Row> = {
  episode_id: string,
  group_id: string,
  task_id: string,
  outcome: string,
  reward: float64,
  reward_info: jsonText,
  run_id: string,
  purpose: string,
  attempt: int32,
  session_id: string,
  forked_from: struct<ForkSource>({ episode_id: string, attempt: int32, replies: int32 }),
  metadata: jsonText,
  excluded: list(struct<Exclusion>({ reason: string, tokens: int32 })),
  kind: string,
  branch_reason: string,
  branch_detail: string,
  prompt_ids: list(int32),
  response_ids: list(int32),
  response_mask: list(int8),
  response_logprobs: list(float64),
  version_spans: list(struct<Trajectory["version_spans"][number]>({ start: int32, end: int32, version: jsonText })),
  min_version: jsonText,
  max_version: jsonText,
  num_turns: int32,
  sampling: struct<Sampling>({ temperature: float64, top_p: float64, top_k: int64, max_tokens: int64 }),
  logprobs_mode: string,
  special_tokens: string,
  prefix_cache: string,
  replica_spans: list(struct({ start: int32, end: int32, replica: string })),
  routed_experts: struct<RoutedExperts>({ dtype: string, shape: list(int32), data: binary }),
  images: list(struct({ digest: string, start: int32, end: int32 })),
  image_files: list(struct<ImageCell>({ bytes: binary, path: string })),
};
const ROW = struct<Row>(COLUMNS);

function sizeOf(value: unknown): number {
  if (typeof value === "string") return value.length;
  if (!Array.isArray(value)) return 0;
  return value.length * (typeof value[0] === "number" ? 8 : 64);
}

export const open = (): Format => new ParquetFormat();

class ParquetFormat implements Format {
  readonly binary = true;
  private readonly bytes = new ByteWriter();
  private readonly writer = new ParquetWriter({
    writer: this.bytes,
    schema: ROW.schema("schema").map((each, at) => (at === 0 ? { ...each, repetition_type: "REQUIRED" } : each)),
    statistics: false,
  });
  private group: Record<string, unknown>[] = [];
  private groupBytes = 0;
  private rowCount = 0;

  reasonToSkip({ exported }: StoredEpisode): string | null {
    if (exported.has_tokens === false) return "from a hosted API, which have no tokens; the other formats hold them";
    return exported.trajectories.length === 0 ? "with no rows" : null;
  }

  *encode({ header, exported }: StoredEpisode): Generator<Chunk> {
    for (const trajectory of exported.trajectories) {
      const files = trajectory.images?.map(({ digest }) => ({ bytes: exported.images?.[digest]?.data }));
      const row = ROW.encode({ ...trajectory, ...header, excluded: exported.excluded, image_files: files });
      if (files) this.writer.kvMetadata = [IMAGE_FEATURES];
      for (const bytes of [trajectory.routed_experts?.data, ...(files ?? []).map((file) => file.bytes)])
        this.groupBytes += bytes?.length ?? 0;
      this.group.push(row);
      this.groupBytes += Object.values(row).reduce((sum: number, value) => sum + sizeOf(value), ROW_BYTES);
      this.rowCount++;
      if (this.groupBytes >= ROW_GROUP_BYTES) yield this.writeGroup();
    }
  }

  *end(): Generator<Chunk> {
    if (this.group.length > 0) yield this.writeGroup();
    this.writer.finish();
    yield this.takeBytes();
  }

  notes(): string[] {
    return [`Rows: ${this.rowCount}.`];
  }

  private writeGroup(): Uint8Array {
    const columnData = Object.keys(COLUMNS).map((name) => ({
      name,
      data: this.group.map((row) => row[name]),
      offsetIndex: false,
      // The library's dictionaries take -0 for 0.
      ...(name === "response_logprobs" && { encoding: "PLAIN" as const }),
    }));
    this.writer.write({ columnData, rowGroupSize: this.group.length });
    this.group = [];
    this.groupBytes = 0;
    return this.takeBytes();
  }

  /** Empties the buffer. Its `offset` goes on counting from the start of the file. */
  private takeBytes(): Uint8Array {
    const taken = this.bytes.getBytes().slice();
    this.bytes.index = 0;
    return taken;
  }
}
