// What the stores hold of one episode, or the list in which to find one.
import type { Fault, SessionStatus } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { isRecord } from "../../common/json.js";
import type { SessionRecord, SessionStore } from "../../gateway/store/store.js";
import { chainsOf, partsOf, transcriptOf } from "../../gateway/store/transcripts.js";
import type { Chain } from "../../gateway/tree/chains.js";
import { pathTo } from "../../gateway/tree/tree.js";
import { type Branch, countsAsReply, type Message, type Turn } from "../../gateway/turn/types.js";
import { addressIn } from "../../runner/gateways/gateways.js";
import { type AttemptOutputs, LOST } from "../../runner/ledger/ledger.js";
import type { Stage } from "../../runner/task/stages.js";
import { unifiedDiff } from "../../runner/task/unified-diff.js";
import type { Context } from "../app/context.js";
import type { EpisodeHeader, StoredEpisode } from "../records/episode.js";
import { EpisodeIndex } from "../records/episode-index.js";
import { logOfCause, meaningOf } from "../records/explain.js";
import { buildPicker, findAttempts, wholeId } from "../records/find.js";
import type { AttemptHead, Joined } from "../records/join.js";
import { Stores } from "../records/stores.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { Config } from "../settings/commands.js";

export interface ShownMessage {
  readonly message: Message;
  /** Set where the model sampled it. `number` is as `--turn` and `--fork` count, and null for a side call. */
  readonly reply?: { readonly number: number | null; readonly tokens: number; readonly isCut: boolean };
}

/** A conversation, from where it leaves those before it. */
export interface ShownChain {
  readonly kind: string;
  readonly branch: Branch | null;
  /** The number of the last reply that it shares with an earlier one. */
  readonly after: number | null;
  readonly messages: readonly ShownMessage[];
}

interface SessionPart extends Pick<SessionStatus, "usage" | "limits" | "sampling"> {
  readonly model: string;
  /** The main one first. */
  readonly chains: readonly ShownChain[];
}

export interface Shown extends EpisodeHeader, Pick<AttemptOutputs, "logs"> {
  readonly hasEnded: boolean;
  readonly meaning: string | undefined;
  readonly detail: string | null;
  /** The stage whose log tells more. */
  readonly causeIn: Stage | undefined;
  readonly attempts: readonly AttemptHead[];
  readonly stageMs: AttemptHead["stageMs"];
  readonly runName: string | null;
  readonly agent: string | undefined;
  readonly faults: readonly Fault[];
  readonly warnings: SessionStatus["warnings"];
  readonly excluded: readonly { readonly reason: string; readonly tokens: number }[];
  /** Undefined if it has none, or none of the stores holds it. */
  readonly session: SessionPart | undefined;
  /** The address of its gateway, if that was a separate one. */
  readonly gateway: string | undefined;
  /** Null if none was kept. */
  readonly diff: string | null;
  /** The folders that were made or removed, which a diff leaves out. */
  readonly folders: readonly { readonly path: string; readonly isNew: boolean }[];
}

/** The chains of its rows, and then those of the replies that are in none, such as a side call's. */
function allChains(store: SessionStore, session: SessionRecord, turns: Turn[]): Chain[] {
  const ofRows = chainsOf(store, session, turns);
  const passed = new Set([
    ...ofRows.flatMap(({ path }) => path.map(({ index }) => index)),
    ...turns.map(({ parent }) => parent),
  ]);
  const others = turns
    .filter(({ index }) => !passed.has(index))
    .map((end) => ({
      kind: end.delivery === null ? "not delivered" : (end.label ?? "branch"),
      path: pathTo(turns, end),
      own: new Set<Turn>(),
      branch: null,
    }));
  return [...ofRows.slice(-1), ...ofRows.slice(0, -1), ...others];
}

function inWords(message: Message, chain: Chain): Message {
  const parts = partsOf(message, chain).map((part) => (typeof part === "string" ? part : "[image]"));
  return { ...message, content: parts.join("") };
}

function readSession(store: SessionStore, session: SessionRecord): SessionPart {
  const { id, settings } = session;
  const turns = store.turns(id);
  const numbers = new Map(turns.filter(countsAsReply).map((turn, at) => [turn, at + 1]));
  const seen = new Set<Turn | undefined>();
  const chains = allChains(store, session, turns).map((chain): ShownChain => {
    // With all its turns as its own, each sampled message comes with its turn.
    const { entries } = transcriptOf(store, id, { ...chain, own: new Set(chain.path) });
    const lastShared = entries.findLastIndex(({ turn }) => turn && seen.has(turn));
    const parting = entries[lastShared]?.turn;
    for (const turn of chain.path) seen.add(turn);
    const messages = entries.slice(lastShared + 1).map(({ message, turn }) => ({
      message: inWords(message, chain),
      ...(turn && {
        reply: {
          number: numbers.get(turn) ?? null,
          tokens: turn.replyLength,
          isCut: turn.reply.finishReason === "length",
        },
      }),
    }));
    return { kind: chain.kind, branch: chain.branch, after: (parting && numbers.get(parting)) ?? null, messages };
  });
  return {
    model: settings.model,
    limits: settings.limits,
    sampling: settings.sampling,
    usage: store.usage(id),
    chains: chains.filter(({ messages }) => messages.length > 0),
  };
}

function agentOf({ run }: StoredEpisode): string | undefined {
  const agent = run?.settings.agent;
  return isRecord(agent) ? String(agent.command ?? `${agent.preset} ${agent.version ?? ""}`).trim() : undefined;
}

function chooseAttempt(attempts: readonly Joined[], id: string, number: number | undefined): Joined {
  const chosen =
    number === undefined
      ? (attempts.find(({ owned }) => owned.some((session) => session.id === id)) ?? attempts.at(-1))
      : attempts.find(({ attempt }) => attempt?.attempt === number);
  if (chosen) return chosen;
  const last = attempts.at(-1)?.attempt?.attempt;
  throw new InputError(`--attempt: ${last ? `the last attempt at ${id} is ${last}` : `${id} is only a session`}`);
}

export function showEpisode(given: string, config: Config<"show">, { cleanup }: Context): Shown {
  const stores = cleanup.own(new Stores(config.store));
  const id = wholeId(stores, given);
  // Only a refresh, which reads every episode's head, finds out that a runner has died.
  if (findAttempts(stores, id).at(-1)?.attempt?.outcome === null) stores.refresh();
  const attempts = findAttempts(stores, id);
  const chosen = chooseAttempt(attempts, id, config.attempt);
  const stored = stores.read(chosen);
  const { header, attempt } = stored;
  const { outcome = null, detail = null } = (chosen.attempt?.isAbandoned ? LOST : attempt) ?? {};
  const { logs = {} } = stored.outputs() ?? {};
  const changes = stored.work()?.changes;
  const noted = stored.inSession((store, session) => ({
    faults: store.faults(session.id),
    excluded: store.exclusions(session.id),
    warnings: store.warnings(session.id),
  }));
  const { faults = [], excluded = [] } = noted ?? stored.copy() ?? {};
  const shown = {
    ...{ ...header, outcome, detail, logs, faults, excluded },
    hasEnded: attempt ? outcome !== null : Boolean(stored.session?.finalized),
    meaning: meaningOf(outcome),
    causeIn: logOfCause(outcome, logs),
    attempts: attempts.flatMap((each) => each.attempt ?? []),
    stageMs: chosen.attempt?.stageMs ?? {},
    runName: stored.run?.name ?? null,
    agent: agentOf(stored),
    warnings: noted?.warnings ?? attempt?.warnings ?? [],
    session: stored.inSession(readSession),
    gateway: addressIn(attempt?.gateway ?? null),
    diff: changes ? unifiedDiff(changes) : null,
    folders: (changes ?? [])
      .filter(({ before, after }) => (before?.kind === "folder") !== (after?.kind === "folder"))
      .map(({ path, after }) => ({ path: Buffer.from(path, "latin1").toString(), isNew: after?.kind === "folder" })),
  };
  stores.checkWhole();
  return shown;
}

export type Listed = Pick<EpisodeSummary, "episodeId" | "sessionId" | "taskId" | "outcome" | "reward" | "detail">;

/** Each episode's last attempt, earliest first. */
export function listEpisodes(config: Config<"show">, { cleanup }: Context): Listed[] {
  if (config.attempt !== undefined) throw new InputError("--attempt needs an episode's id");
  const { stores, summaries } = cleanup.own(new EpisodeIndex(config.store));
  const reasonToSkip = buildPicker(stores, { ...config, purpose: config.purpose ?? "all" });
  return summaries.filter(({ replaced, episodeId, sessionId, taskId, runId, purpose, outcome, reward }) => {
    const ids = { episode_id: episodeId, session_id: sessionId, task_id: taskId, run_id: runId };
    return !replaced && reasonToSkip({ ...ids, purpose, outcome, reward }) === null;
  });
}
