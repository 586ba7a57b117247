// A thread for long work, such as a large reply, so that no model call waits behind it.
import { setTimeout as sleep } from "node:timers/promises";
import { parentPort, SHARE_ENV, Worker } from "node:worker_threads";
import { Semaphore } from "async-mutex";
import { messageOf } from "./errors.js";
import { packageFile } from "./files.js";
import { ApiError, type ErrorCode } from "./http/errors.js";
import { log } from "./log.js";

/** With nothing to do, the thread ends, which frees its memory and its hold on the stores. */
const IDLE_MS = 5 * 60_000;
const MAX_WAITING = 64;
/** Far less than any agent waits for a reply's first byte. */
const PATIENCE_MS = 10_000;

export interface WithJson {
  /** Ready to send. Its buffer must be its own, since that is moved between the threads, and not copied. */
  readonly json: Uint8Array<ArrayBuffer>;
}

export interface WithChunks<Other = never> {
  /** The buffers of large ones are moved too, so the thread must keep nothing else in them. */
  readonly chunks: readonly (Uint8Array | Other)[];
}

export interface WithValue<Value> {
  /** It is copied, so it should be small. */
  readonly value: Value;
}

type Answer = WithJson | WithChunks<unknown> | WithValue<unknown>;

function buffersOf(answer: Answer): ArrayBuffer[] {
  if ("json" in answer) return [answer.json.buffer];
  if (!("chunks" in answer)) return [];
  const buffers = answer.chunks.flatMap((chunk) => (chunk instanceof Uint8Array ? [chunk.buffer as ArrayBuffer] : []));
  // A small one can be the pool that Node's buffers share.
  return [...new Set(buffers)].filter(({ byteLength }) => byteLength > Buffer.poolSize);
}

type Reply<Result> = { readonly id: number } & ({ result: Result } | { code: ErrorCode; message: string });

interface Running<Result> {
  readonly worker: Worker;
  readonly waiting: Map<number, (reply: Reply<Result>) => void>;
  readonly ended: Promise<unknown>;
  readonly idle: NodeJS.Timeout;
}

/** Passes requests to a script that calls `serveThread`. It starts that on first use, and again after a crash. */
export class Thread<Request, Result extends Answer = WithJson> {
  private running: Running<Result> | undefined;
  private asked = 0;
  private overdue = 0;
  private readonly places = new Semaphore(MAX_WAITING, new ApiError("unavailable", "the server is shutting down"));

  /** `script` is a path in the package, and gets `data` as its `workerData`. */
  constructor(
    private readonly owner: string,
    private readonly script: string,
    private readonly data: unknown,
  ) {}

  /** The thread takes over the buffers in `moved`. */
  async ask(request: Request, moved: ArrayBuffer[] = []): Promise<Result> {
    this.running ??= this.start();
    const { worker, waiting, idle } = this.running;
    if (waiting.size >= MAX_WAITING) throw new ApiError("queue_full", `${MAX_WAITING} requests are waiting`);
    idle.refresh();
    worker.ref();
    const id = this.asked++;
    worker.postMessage({ id, request }, moved);
    const reply = await new Promise<Reply<Result>>((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    // Idle, it does not keep the process alive.
    if (waiting.size === 0 && this.running?.worker === worker) worker.unref();
    if ("code" in reply) throw new ApiError(reply.code, reply.message);
    return reply.result;
  }

  /** For a request that must not be refused: it waits for a place. Such a thread is asked in no other way. */
  askInTurn(request: Request, moved?: ArrayBuffer[]): Promise<Result> {
    return this.places.runExclusive(() => this.ask(request, moved));
  }

  /**
   * For work that the caller can do itself, while an agent waits. On a busy machine a thread with a low priority may get
   * no turn, so this gives nothing after a while, and at once until the thread has caught up. It never rejects.
   */
  async askBriefly(request: Request, moved?: ArrayBuffer[], patienceMs = PATIENCE_MS): Promise<Result | undefined> {
    if (this.overdue > 0) return undefined;
    const answer = this.ask(request, moved).catch(() => undefined);
    const late = await Promise.race([answer.then(() => false), sleep(patienceMs, true, { ref: false })]);
    if (!late) return answer;
    this.overdue++;
    void answer.then(() => this.overdue--);
    return undefined;
  }

  /** The thread is asked to end, since terminating it inside a native module can abort the process. */
  async close(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    this.places.cancel();
    running?.worker.ref();
    running?.worker.postMessage("close");
    await running?.ended;
  }

  private start(): Running<Result> {
    // SQLite is set up through the process's environment, of which a thread would otherwise get a copy.
    const worker = new Worker(packageFile(this.script), { workerData: this.data, env: SHARE_ENV });
    const waiting: Running<Result>["waiting"] = new Map();
    const idle = setTimeout(() => (waiting.size > 0 ? idle.refresh() : void this.close()), IDLE_MS).unref();
    let message = `${this.owner} is closing`;
    worker.on("message", (reply: Reply<Result>) => waiting.get(reply.id)?.(reply));
    worker.on("error", (error) => {
      message = `${this.owner}'s thread failed: ${messageOf(error)}`;
      log.alarm(message);
    });
    const ended = new Promise((resolve) => worker.once("exit", resolve)).then(() => {
      clearTimeout(idle);
      if (this.running?.worker === worker) this.running = undefined;
      for (const [id, settle] of waiting) settle({ id, code: "unavailable", message });
    });
    return { worker, waiting, ended, idle };
  }
}

/** The script's side of a `Thread`. */
export function serveThread<Request>(handle: (request: Request) => Promise<Answer> | Answer, close: () => void): void {
  parentPort?.on("message", async (message: { id: number; request: Request } | "close") => {
    if (message === "close") {
      close();
      return parentPort?.close();
    }
    const { id, request } = message;
    try {
      const result = await handle(request);
      parentPort?.postMessage({ id, result }, buffersOf(result));
    } catch (error) {
      const code = error instanceof ApiError ? error.code : "unavailable";
      parentPort?.postMessage({ id, code, message: messageOf(error) });
    }
  });
}
