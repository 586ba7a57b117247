// Works out, from what the shards say of their weights, which of them have had the trainer's latest update.
import { z } from "zod";
import { versionSchema, type WeightsStatus, weightsStatusSchema } from "../../common/api.js";

/** Keeps the latest update across a restart, when the only shards that answer can be those that missed it. */
export const SHARD_VERSIONS_FILE = "shards.json";

const standingSchema = z.object({
  heard: weightsStatusSchema,
  /** The updates that it has not counted among its resumes. Null when its count says nothing. */
  missed: z.int().nullable(),
  /** It was resumed while out of step, so it has caught up if that was to the latest version. */
  renewed: z.boolean(),
  /** It grows whenever the shard may have sampled under another version than it noted. */
  lapses: z.int().default(0),
});
type Standing = z.output<typeof standingSchema>;

export const shardVersionsSchema = z.object({
  latest: z.object({ updates: z.int(), version: versionSchema.nullable() }).nullable(),
  shards: z.record(z.string(), standingSchema),
});
type ShardVersionsState = z.output<typeof shardVersionsSchema>;

/** What each shard that answered has said, by its id. */
type Readings = ReadonlyMap<string, WeightsStatus>;

/**
 * Neither of a shard's own figures will do alone: its count of resumes falls behind for good once it misses an update,
 * and a version's name can come again.
 */
export class ShardVersions {
  private answeredBefore = new Set<string>();

  constructor(
    private readonly ids: readonly string[],
    readonly state: ShardVersionsState = { latest: null, shards: {} },
  ) {}

  observe(readings: Readings): void {
    const before = this.state.latest?.updates;
    const sawUpdate = [...readings].map(([id, now]) => now.version !== null && this.sawResume(id, now));
    const standings = [...readings].map(([id, now]) => this.hear(id, now));
    for (const standing of standings) this.follow(standing);
    const updated = standings.filter((_, at) => sawUpdate[at]);
    if (!standings.some((each) => this.isCurrent(each)))
      this.startOver(updated.length > 0 ? updated : standings, updated.length > 0);
    for (const standing of standings) this.readmit(standing);
    for (const standing of Object.values(this.state.shards))
      if (this.state.latest?.updates !== before || !standings.includes(standing)) standing.renewed = false;
    this.answeredBefore = new Set(readings.keys());
  }

  /** A change of model counts as a resume there, and must not pass for an update that the others have missed. */
  sawOtherModel(id: string): void {
    const standing = this.state.shards[id];
    if (standing) [standing.missed, standing.heard] = [null, { ...standing.heard, version: null }];
  }

  /** It is not paused for an update that is about to begin, so it is out until it is resumed with a later one. */
  leaveBehind(id: string): void {
    const standing = this.state.shards[id];
    if (standing) [standing.missed, standing.renewed] = [null, false];
  }

  noteLapse(id: string): void {
    const standing = this.state.shards[id];
    if (standing) standing.lapses++;
  }

  lapsesOf(id: string): number {
    return this.state.shards[id]?.lapses ?? 0;
  }

  missedBy(id: string): number | null {
    return this.state.shards[id]?.missed ?? null;
  }

  /** Why its tokens could carry the wrong version, or null. */
  problemOf(id: string): string | null {
    const { latest, shards } = this.state;
    const standing = shards[id];
    if (!standing || !latest) return "the shards hold different versions of the weights; resume them all";
    if (!this.isCurrent(standing)) {
      const [held, wanted] = [standing.heard.version, latest.version].map((version) => JSON.stringify(version));
      return `it missed a weight update: it has the version ${held}, and the latest is ${wanted}`;
    }
    const isUpdating = this.ids.some((other) => shards[other]?.heard.paused && this.isCurrent(shards[other]));
    return isUpdating && !standing.heard.paused ? "it missed the pause that another shard is in" : null;
  }

  private isCurrent({ heard, missed }: Standing): boolean {
    const { latest } = this.state;
    return missed !== null && heard.resumes + missed === latest?.updates && heard.version === latest.version;
  }

  private sawResume(id: string, { resumes }: WeightsStatus): boolean {
    return this.answeredBefore.has(id) && resumes > (this.state.shards[id]?.heard.resumes ?? resumes);
  }

  private hear(id: string, now: WeightsStatus): Standing {
    const standing = this.state.shards[id] ?? { heard: now, missed: null, renewed: true, lapses: 0 };
    const { resumes, version } = standing.heard;
    const [wasResumed, wasRenamed] = [now.resumes !== resumes, now.version !== version];
    // Under an unchanged name, a resume that nobody saw happen could be any of those since.
    if (wasRenamed || this.sawResume(id, now)) standing.renewed = true;
    // It has a new store, or has served another model meanwhile.
    if (now.resumes < resumes || (wasRenamed && !wasResumed) || (wasResumed && now.version === null))
      [standing.missed, standing.renewed] = [null, true];
    standing.heard = now;
    this.state.shards[id] = standing;
    return standing;
  }

  private follow({ heard: { resumes, version }, missed }: Standing): void {
    if (missed !== null && resumes + missed > (this.state.latest?.updates ?? 0))
      this.state.latest = { updates: resumes + missed, version };
  }

  /** With no shard to follow, these set the version, if they agree and none that is silent can know better. */
  private startOver(standings: readonly Standing[], sawUpdate: boolean): void {
    const { latest } = this.state;
    const named = standings.filter(({ heard }) => heard.version !== null);
    const voters = latest || named.length === 0 ? standings : named;
    const version = voters[0]?.heard.version;
    if (version === undefined || voters.some(({ heard }) => heard.version !== version)) return;
    if (latest && !sawUpdate && voters.length < this.ids.length) return;
    const updates = Math.max(latest ? latest.updates + 1 : 0, ...voters.map(({ heard }) => heard.resumes));
    this.state.latest = { updates, version };
    for (const voter of voters) voter.renewed = true;
  }

  private readmit(standing: Standing): void {
    const { latest } = this.state;
    if (!standing.renewed || standing.heard.version !== latest?.version) return;
    [standing.missed, standing.renewed] = [latest.updates - standing.heard.resumes, false];
  }
}
