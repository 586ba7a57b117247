import { z } from "zod";
import type { Sampling } from "../../../common/api.js";
import { InputError, messageOf } from "../../../common/errors.js";
import { ApiError } from "../../../common/http/errors.js";
import { displayUrl } from "../../../common/http/url.js";
import { log } from "../../../common/log.js";
import type { FinishReason } from "../../turn/types.js";
import {
  type Engine,
  EngineAborted,
  EngineBusy,
  type EngineRequest,
  EngineUnavailable,
  type LogprobsMode,
  NoEngineFault,
  type ResumableSink,
  type ServerEngine,
} from "../engine.js";
import { serverRoot } from "../http.js";
import { SessionAffinity } from "../session-affinity.js";
import { Replica, type ReplicaRules } from "./replica.js";

export interface PoolOptions {
  readonly connect: (url: string) => Promise<ServerEngine>;
  /** The gateway's, where the user has set it. */
  readonly contextLength?: number | undefined;
  readonly probeEveryMs?: number;
  readonly compareTokenizer?: ReplicaRules["compareTokenizer"];
}

export const replicaStatusSchema = z.object({
  id: z.int(),
  url: z.string(),
  state: z.enum(["up", "down", "unfit", "draining"]),
  sessions: z.int(),
  calls: z.int(),
  failure: z.string().nullable(),
});
export type ReplicaStatus = z.output<typeof replicaStatusSchema>;

/** One that does not answer yet is checked before its first call. */
const refuseAnotherModel = (replica: Replica): Promise<void> =>
  replica.compareModel(replica.engine.served).catch((error: unknown) => {
    if (error instanceof InputError) throw new InputError(`--engine: ${replica.name}: ${error.message}`);
  });

/** Servers of one model, as one engine. */
export class Pool implements Engine {
  readonly modelName: string;
  /** The least among the first replicas. Those added later are held to the gateway's. */
  readonly contextLength: number | null;
  readonly logprobsMode: (sampling: Sampling) => LogprobsMode;
  readonly saltsCache: boolean;
  readonly timeoutMs: number;
  private readonly replicas = new Set<Replica>();
  private readonly affinity = new SessionAffinity<Replica>(({ calls }) => calls);
  private readonly rules: ReplicaRules;
  private lastId = 0;
  private closed = false;

  static async open(urls: readonly string[], options: PoolOptions): Promise<Pool> {
    const results = await Promise.allSettled(urls.map(async (url) => ({ url, engine: await options.connect(url) })));
    const servers = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
    try {
      for (const result of results) if (result.status === "rejected") throw result.reason;
      const pool = new Pool(servers, options);
      await Promise.all([...pool.replicas].map(refuseAnotherModel));
      return pool;
    } catch (error) {
      await Promise.all(servers.map(({ engine }) => engine.close()));
      throw error;
    }
  }

  private constructor(
    servers: readonly { url: string; engine: ServerEngine }[],
    private readonly options: PoolOptions,
  ) {
    const first = servers[0]?.engine;
    if (!first) throw new InputError("--engine: a URL is needed");
    const lengths = servers.flatMap(({ engine }) => engine.contextLength ?? []);
    this.modelName = first.modelName;
    this.contextLength = lengths.length > 0 ? Math.min(...lengths) : null;
    this.logprobsMode = (sampling) => first.logprobsMode(sampling);
    this.saltsCache = first.saltsCache ?? false;
    this.timeoutMs = first.timeoutMs;
    this.rules = {
      compareTokenizer: options.compareTokenizer ?? (async () => false),
      contextLength: options.contextLength ?? this.contextLength,
      probeEveryMs: options.probeEveryMs ?? 5000,
    };
    for (const { url, engine } of servers) {
      const replica = new Replica(++this.lastId, serverRoot(url), engine, this.rules);
      const objection = this.objectionTo(replica);
      if (objection) throw new InputError(`--engine: ${replica.name}: ${objection}`);
      this.replicas.add(replica);
    }
  }

  get takesSchema(): boolean {
    return [...this.replicas].every(({ engine }) => engine.takesSchema);
  }

  get takesImages(): boolean {
    return [...this.replicas].every(({ engine }) => engine.takesImages);
  }

  get givesRoutes(): boolean {
    return [...this.replicas].every(({ engine }) => engine.givesRoutes);
  }

  get repliesWhole(): boolean {
    return [...this.replicas].some(({ engine }) => engine.repliesWhole);
  }

  async generate(request: EngineRequest, sink: ResumableSink, signal: AbortSignal): Promise<FinishReason> {
    const tried = new Set<Replica>();
    let outage: Error | undefined;
    for (;;) {
      const candidates = this.candidates(tried);
      // A check comes before the call, so with no other left even an unfit one is asked: it may have been put right.
      const left = candidates.length > 0 || outage ? candidates : this.inState("unfit");
      const replica = this.affinity.choose(request.sessionId, left);
      // A busy one is a better hope than one that is down.
      if (!replica || (outage instanceof EngineBusy && replica.state !== "up"))
        throw outage ?? new Error("no replica is left");
      tried.add(replica);
      const lengthBefore = sink.length;
      const call = async (): Promise<FinishReason> => {
        await replica.ready(request.interrupt ?? signal);
        if (this.replicas.size > 1) sink.noteReplica?.(replica.name);
        return replica.engine.generate(sink.remainderOf(request), sink, signal);
      };
      try {
        const reason = await this.affinity.runOn(request.sessionId, replica, () => replica.track(call()));
        replica.outagesInARow = 0;
        return reason;
      } catch (error) {
        if (signal.aborted || error instanceof NoEngineFault || error instanceof ApiError) throw error;
        // A replica whose output is bad fails its sessions fast, and would otherwise always be the least loaded.
        if (!(error instanceof EngineAborted)) this.markDown(replica, error);
        const canMove = error instanceof EngineUnavailable || error instanceof InputError;
        if (!canMove || request.interrupt?.aborted) throw error;
        if (sink.finishReason) return sink.finishReason;
        // It may have lost only this connection, and to fail the call would throw its tokens away.
        if (sink.length > lengthBefore && !(error instanceof EngineAborted)) tried.delete(replica);
        // An abort says that the generation is worth holding, whatever the other replicas do.
        if (!(outage instanceof EngineAborted)) outage = error;
      }
    }
  }

  async tokenize(text: string, signal: AbortSignal): Promise<number[] | null> {
    const [replica] = this.candidates(new Set());
    return replica ? replica.track(replica.engine.tokenize(text, signal)) : null;
  }

  release(sessionId: string): void {
    this.affinity.release(sessionId);
    for (const { engine } of this.replicas) engine.release?.(sessionId);
  }

  list(): ReplicaStatus[] {
    const sessions = this.affinity.countSessions();
    return [...this.replicas].map((replica) => {
      const { id, name, state, calls, failure } = replica;
      return { id, url: name, state, sessions: sessions.get(replica) ?? 0, calls, failure };
    });
  }

  /** Gives the new replica's id. */
  async add(url: string): Promise<number> {
    let replica: Replica | undefined;
    try {
      const engine = await this.options.connect(url);
      replica = new Replica(++this.lastId, serverRoot(url), engine, this.rules);
      await replica.probe();
      const objection = this.objectionTo(replica);
      if (objection) throw new Error(objection);
      this.replicas.add(replica);
      return replica.id;
    } catch (error) {
      await replica?.close();
      throw new ApiError("invalid_request", `${displayUrl(url)} cannot be added: ${messageOf(error)}`);
    }
  }

  /** Resolves once the replica's calls have ended, so that its server can be stopped. */
  async remove(id: number): Promise<void> {
    const replica = [...this.replicas].find((each) => each.id === id);
    if (!replica) throw new ApiError("not_found", "there is no such engine");
    if (this.candidates(new Set([replica])).length === 0)
      throw new ApiError("invalid_request", "this is the last engine; add another one first");
    await replica.drain();
    this.replicas.delete(replica);
  }

  async close(): Promise<void> {
    this.closed = true;
    await Promise.all([...this.replicas].map((replica) => replica.close()));
  }

  /** One that is down is a last resort: it may be back before a probe has seen it. */
  private candidates(except: ReadonlySet<Replica>): Replica[] {
    const up = this.inState("up", except);
    return up.length > 0 ? up : this.inState("down", except);
  }

  private inState(state: Replica["state"], except?: ReadonlySet<Replica>): Replica[] {
    return [...this.replicas].filter((replica) => replica.state === state && !except?.has(replica));
  }

  private markDown(replica: Replica, error: unknown): void {
    // A lone replica's failure is the call's, which raises its own alarm.
    if (replica.state === "up" && this.replicas.size > 1)
      log.alarm(`the engine at ${replica.name} is down, and its sessions move: ${messageOf(error)}`);
    replica.markDown(error);
  }

  private objectionTo({ url, engine }: Replica): string | null {
    if (this.closed) return "the gateway is shutting down";
    if ([...this.replicas].some((replica) => replica.url === url)) return "it is listed already";
    if (engine.modelName !== this.modelName) return `it serves ${engine.modelName}, and the others ${this.modelName}`;
    if (this.saltsCache && !engine.saltsCache) return "it takes no cache salt, and the others do";
    const others = [...this.replicas].map((replica) => replica.engine);
    if (!engine.takesImages && others.some(({ takesImages }) => takesImages))
      return "it takes no images, and the others do";
    if (!engine.givesRoutes && others.some(({ givesRoutes }) => givesRoutes))
      return "it gives no routed experts, and the others do";
    return null;
  }
}
