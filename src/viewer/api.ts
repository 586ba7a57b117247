// What the page is told. It is no public contract.
import type { Exclusion, Fault, SessionStatus, Trajectory, Version } from "../../common/api.js";
import type { WithJson } from "../../common/thread.js";
import type { ContentPart, ImageSpan } from "../../gateway/turn/images.js";
import type { AssistantMessage, Branch, FinishReason, Message } from "../../gateway/turn/types.js";
import type { Stage } from "../../runner/task/stages.js";
import type { Setup } from "../records/setup.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { TaskLine } from "../report/breakdown.js";
import type { Change } from "../report/change.js";
import type { Difference } from "../report/difference.js";
import type { Health } from "../report/figures.js";
import type { Gap } from "../report/gaps.js";
import type { Axis, Topic } from "./queries.js";

export interface PageRequest {
  readonly topic: Topic | "image";
  readonly query: Readonly<Record<string, string>>;
}

export interface PageReply extends WithJson {
  /** Its content type. */
  readonly type: string;
}

export interface ViewerOptions {
  readonly stores: readonly string[];
  /** A tokenizer's folder, in place of the models that the stores name. */
  readonly model?: string | undefined;
  /** Its thread has a lower priority, so that a gateway beside it comes first on a busy machine. */
  readonly yields?: boolean;
}

export interface RunLine {
  readonly id: string;
  readonly name: string;
  readonly purpose: string;
  readonly model: string | null;
  readonly lastAt: number;
  readonly health: Health;
}

/** Neighbouring steps or groups. */
export interface RunPoint {
  /** Their places on the axis, from 1, with both included. */
  readonly from: number;
  readonly to: number;
  /** A version that returns after a rollback has its label again. */
  readonly label: string;
  readonly health: Health;
}

export interface RunDetail extends RunLine {
  readonly settings: Readonly<Record<string, unknown>>;
  readonly by: Axis;
  readonly points: readonly RunPoint[];
  /** The latest ones. */
  readonly gaps: readonly Gap[];
  readonly gapFaults: readonly string[];
}

export interface EpisodeLine {
  readonly id: string;
  /** Its id in exports. */
  readonly name: string;
  readonly attempt: number | null;
  readonly replaced: boolean;
  readonly run: string;
  readonly group: string | null;
  readonly task: string | null;
  /** `running` until it has one. */
  readonly outcome: string;
  readonly failed: boolean;
  readonly reward: number | null;
  readonly version: Version | null;
  readonly turns: number | null;
  readonly rows: number | null;
  readonly tokens: number | null;
  readonly ms: number | null;
  readonly started: number;
}

export interface GroupLine {
  readonly id: string;
  readonly run: string;
  readonly task: string | null;
  readonly episodes: number;
  readonly members: readonly EpisodeLine[];
  readonly reward: number | null;
  /** The best reward less the worst. It takes two rewards. */
  readonly spread: number | null;
  /** The best and the worst episode, if they differ. */
  readonly extremes: readonly [string, string] | null;
  readonly version: Version | null;
  readonly started: number;
}

export interface Listing<Line> {
  readonly lines: readonly Line[];
  readonly total: number;
  readonly page: number;
  readonly pages: number;
  /** The label of the chart's point that it is limited to. */
  readonly point: string | null;
}

export interface FigureListing<Line> extends Listing<Line> {
  /** How many the figure that was asked for is taken over, before any other filter. */
  readonly counted: number | null;
}

export type GroupListing = FigureListing<GroupLine>;

export interface EpisodeListing extends FigureListing<EpisodeLine> {
  /** Those that occur in the run, for the filter. */
  readonly outcomes: readonly string[];
  /** How many transcripts a search has yet to read. Each request reads more. */
  readonly unsearched: number;
}

export interface TaskListing extends Listing<TaskLine> {
  /** Those of the run's tasks' metadata. */
  readonly keys: readonly string[];
}

export interface ValueLine {
  /** Null has the tasks that lack the key. */
  readonly value: string | null;
  readonly health: Health;
}

export interface ValueListing extends Listing<ValueLine>, Pick<TaskListing, "keys"> {
  /** Those of each line's pass@k. */
  readonly ks: readonly number[];
}

export interface ComparedSide {
  /** The version of each step of its run. */
  readonly steps: readonly string[];
  readonly health: Health;
}

export interface DifferenceDetail {
  readonly before: ComparedSide;
  readonly after: ComparedSide;
  /** Null when a side has no reward. */
  readonly difference: Difference | null;
  readonly changes: readonly Change[];
}

export interface RowLine {
  readonly kind: string;
  readonly branch: string | null;
  readonly tokens: number;
  readonly trained: number;
}

export interface TurnNode {
  readonly index: number;
  readonly parent: number | null;
  readonly branch: Branch | null;
  readonly label: string | null;
  readonly delivered: boolean;
  /** The row that trains it. */
  readonly row: number | null;
  readonly promptTokens: number;
  readonly replyTokens: number;
  readonly versions: readonly (Version | null)[];
  readonly finishReason: FinishReason;
  readonly preview: string;
}

export interface Cause {
  /** What its outcome means. */
  readonly meaning: string | null;
  /** Why it was not graded. */
  readonly detail: string | null;
  readonly verdict: string | null;
  readonly hasPassed: boolean;
  /** The end of the log that tells most. */
  readonly log: { readonly stage: Stage; readonly text: string } | null;
}

export interface EpisodeDetail extends EpisodeLine {
  readonly runName: string;
  readonly purpose: string;
  /** When it began, ended or was last graded again. */
  readonly changedAt: number;
  readonly promptTokens: number | null;
  /** Withheld while it runs, since the id permits sampling. */
  readonly session: string | null;
  readonly cause: Cause | null;
  readonly rewardInfo: unknown;
  readonly stageMs: EpisodeSummary["stageMs"];
  readonly setup: Setup;
  readonly warnings: SessionStatus["warnings"];
  readonly faults: readonly Fault[];
  readonly excluded: readonly Exclusion[];
  readonly hasTokens: boolean;
  /** The main one is last. */
  readonly rowLines: readonly RowLine[];
  /** Null when its session is in none of the stores. */
  readonly tree: readonly TurnNode[] | null;
  /** Its group's attempts, with itself. */
  readonly siblings: readonly EpisodeLine[];
}

export type ShownMessage =
  AssistantMessage | { readonly role: Exclude<Message["role"], "assistant">; readonly parts: readonly ContentPart[] };

export interface TranscriptDetail {
  readonly tools: readonly unknown[];
  /** `turn` is set on what the policy sampled, and `trained` on what this row trains. */
  readonly entries: readonly {
    readonly message: ShownMessage;
    readonly turn: number | null;
    readonly trained: boolean;
  }[];
}

/** The lists run over the whole row, from the prompt's first token. */
export interface TokenDetail {
  readonly ids: readonly number[];
  readonly mask: readonly number[];
  readonly logprobs: readonly number[];
  readonly spans: Trajectory["version_spans"];
  readonly promptLength: number;
  readonly logprobsMode: string;
  readonly images: readonly ImageSpan[];
  readonly hasRoutes: boolean;
  /** Each id's text, or its bytes where those are only part of a character. Null with no tokenizer. */
  readonly pieces: Readonly<Record<number, string | readonly number[]>> | null;
  /** Why the pieces are missing or in doubt. */
  readonly notice: string | null;
}

export interface Excerpt {
  readonly text: string;
  /** Characters after `text` that were left out. */
  readonly cut: number;
}

export interface OutputDetail {
  readonly diff: Excerpt | null;
  readonly logs: Readonly<Record<"setup" | "agent" | "grading" | "result", Excerpt | null>>;
}

export interface Answers {
  runs: { readonly stores: readonly string[]; readonly runs: readonly RunLine[] };
  run: RunDetail;
  episodes: EpisodeListing;
  groups: GroupListing;
  tasks: TaskListing;
  values: ValueListing;
  difference: DifferenceDetail;
  episode: EpisodeDetail;
  transcript: TranscriptDetail;
  tokens: TokenDetail;
  outputs: OutputDetail;
}
