// Decides what becomes of a finished group when a trainer asks for it: it is given, run again or dropped.
import type { Writable } from "node:stream";
import { Mutex } from "async-mutex";
import { messageOf } from "../../common/errors.js";
import type { MediaType, Pieces } from "../../common/http/encodings.js";
import { shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { type Part, sizeOf } from "../../common/stored-bytes.js";
import { Thread, type WithChunks } from "../../common/thread.js";
import type { Gateways } from "../../runner/gateways/gateways.js";
import type { Finish, GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { MAX_JSON_MIB, type PackedGroup, type PackerRequest, type PackRequest } from "./delivery.js";
import { type GroupSpec, isSubmitted, type OutsideSpec, type StoredSpec } from "./group-spec.js";
import { sendPieces } from "./send.js";

export interface ReceiverOptions {
  readonly ledger: Ledger;
  readonly gateways: Gateways;
  /** The folder of the ledger. */
  readonly store: string;
}

export interface RerunRules {
  /** How often a stale group is run again. */
  readonly retries: number;
  /** Whether a stored run has this server's model, agent and name. */
  isOwnRun(runId: string, group: GroupRecord<GroupSpec>): boolean;
}

interface Judges {
  /** For the groups of the server's own agent. */
  rules(): RerunRules;
  dropIfNoSignal(group: GroupRecord<GroupSpec>, stale: readonly number[]): boolean;
  /** One is waiting in the ledger again. */
  onRerun(): void;
  /** Why a whole group of agents that ran elsewhere cannot be trained, or null. */
  refusalOf(spec: OutsideSpec): string | null;
}

export type Taken = Finish & Pick<GroupRecord<StoredSpec>, "receipt"> & PackedGroup;

type Packer = (request: Omit<PackRequest, "type">) => Promise<PackedGroup>;

/** A reply takes no further group once it is this large. */
const FULL_REPLY_BYTES = 100e6;

const FOREIGN = "it was received under another model, agent or --name, and is not run again; submit it with a new id";

export class Receiver {
  private readonly groups: GroupLedger<StoredSpec>;
  private readonly packer: Thread<PackerRequest, WithChunks<Part>>;
  /** Held from reading a group's state to recording what became of it, so that two trainers get the same verdict. */
  private readonly judging = new Mutex();
  private closed = false;

  constructor(
    private readonly options: ReceiverOptions,
    private readonly judges: Judges,
  ) {
    this.groups = options.ledger.groups();
    this.packer = new Thread("the rollout service", "dist/src/rollouts/worker.js", options.store);
  }

  /**
   * None counts as received until all are packed, so a request that fails midway leaves them to be judged anew. What it
   * gives must be sent or released.
   */
  async take(finished: readonly Finish[], type: MediaType): Promise<Taken[]> {
    const updates = await this.options.gateways.countUpdates();
    const packs = new Set<Pieces>();
    const packer: Packer = async (request) => {
      const packed = (await this.packer.askInTurn({ ...request, type })) as PackedGroup;
      packs.add(packed.chunks);
      return packed;
    };
    const taking = this.judging.runExclusive(async () => {
      const taken = (await this.judge(finished, updates, packer)).filter((group) => this.isStill(group));
      for (const { id, receipt, stale, error } of taken) {
        if (error !== null) log.alarm(`The group ${id} is given with no rows: ${error}`);
        if (!receipt) this.groups.markReceived(id, stale);
      }
      for (const { chunks } of taken) packs.delete(chunks);
      return taken;
    });
    return taking.finally(() => this.release([...packs].flat()));
  }

  /** Frees what the thread holds for these pieces. */
  release(pieces: Pieces): void {
    const release = pieces.flatMap((piece) => (piece instanceof Uint8Array ? [] : piece.blob));
    // A thread that has failed holds nothing.
    if (release.length > 0 && !this.closed) this.packer.askInTurn({ release }).catch(() => undefined);
  }

  /** A failure cuts the reply off, and the trainer asks again. */
  async send(out: Writable, reply: Pieces): Promise<void> {
    try {
      await sendPieces(out, reply, async (parts, room) => {
        this.requireOpen();
        return (await this.packer.askInTurn({ parts, room }, [room])).chunks[0] as Uint8Array;
      });
    } catch (error) {
      if (!this.closed) log.alarm(`A delivery was cut off: ${messageOf(error)}`);
      out.destroy();
    }
    this.release(reply);
  }

  close(): Promise<void> {
    this.closed = true;
    return this.packer.close();
  }

  private async judge(finished: readonly Finish[], updates: number | undefined, packer: Packer): Promise<Taken[]> {
    const ready: Taken[] = [];
    let bytes = 0;
    for (const finish of finished) {
      if (bytes >= FULL_REPLY_BYTES) break;
      if (!this.isStill(finish)) continue;
      const group = this.groups.record(finish.id);
      const packed = await this.pack(group, updates, packer);
      if (!this.isStill(finish)) continue;
      bytes += sizeOf(packed?.chunks ?? []);
      if (!packed) this.rerun(group);
      else if (isSubmitted(group) && this.judges.dropIfNoSignal(group, packed.stale)) continue;
      else if (ready.length === 0 || bytes <= MAX_JSON_MIB * 2 ** 20)
        ready.push({ ...finish, receipt: group.receipt, ...packed });
    }
    return ready;
  }

  /** While a request waits, a group can be closed or run again, and the service can close. */
  private isStill({ id, sequence }: Finish): boolean {
    this.requireOpen();
    const head = this.groups.head(id);
    return head?.state === "finished" && head.sequence === sequence;
  }

  /** Undefined if it must be run again. One that a trainer has had may have been trained on, so it never is. */
  private async pack(
    group: GroupRecord<StoredSpec>,
    count: number | undefined,
    packer: Packer,
  ): Promise<PackedGroup | undefined> {
    const { ledger, gateways } = this.options;
    const attempts = ledger.lastAttemptHeads(group.id, group.spec.n);
    const updates = attempts.map((each) => (each && gateways.called(each.gateway).length > 0 ? count : undefined));
    // A task's files and images would be copied to the thread in vain.
    const spec = { ...group.spec, task: { id: group.spec.task.id } };
    const packOf = (refusal: string | null, receipt = group.receipt): Promise<PackedGroup> =>
      packer({ group: { ...group, spec, receipt }, updates, refusal });
    if (!isSubmitted(group)) return packOf(this.judges.refusalOf(group.spec as OutsideSpec));
    const { retries, isOwnRun } = this.judges.rules();
    const isForeign = attempts[0] !== undefined && !isOwnRun(attempts[0].runId, group);
    const canRerun = group.reruns < retries;
    // With no receipt in the ledger, one that could have been run again had no stale episode.
    if (group.isReceived) return packOf(isForeign ? FOREIGN : null, group.receipt ?? (canRerun ? [] : null));
    if (isForeign) return undefined;
    const packed = await packOf(null);
    return packed.stale.length > 0 && canRerun ? undefined : packed;
  }

  /** All of it, since to redo only the slow episodes would favour quick ones within the group. */
  private rerun({ id, spec }: GroupRecord<StoredSpec>): void {
    const replaced = this.options.ledger.lastAttemptHeads(id, spec.n).map((each) => each?.attempt ?? 0);
    this.groups.rerun(id, replaced);
    this.judges.onRerun();
  }

  private requireOpen(): void {
    if (this.closed) throw shuttingDown();
  }
}
