import { SHARE_ENV, Worker } from "node:worker_threads";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import type { Sources } from "./data/answerer.js";
import type { Question, Reply } from "./worker.js";

/** With no page open, the thread ends, which frees its memory and its hold on the stores. */
const IDLE_MS = 5 * 60_000;
const MAX_WAITING = 64;

interface Thread {
  readonly worker: Worker;
  readonly waiting: Map<number, (reply: Reply) => void>;
  readonly ended: Promise<unknown>;
  readonly idle: NodeJS.Timeout;
}

/** Passes questions to `worker.ts`, which it starts on first use, and again after a crash. */
export class ReadingThread {
  private thread: Thread | undefined;
  private asked = 0;

  /** A thread that `yields` has a lower priority, so that a gateway beside it comes first on a busy machine. */
  constructor(private readonly options: Sources & { readonly yields?: boolean }) {}

  /** Gives the answer as JSON, ready to send. */
  async ask(topic: Question["topic"], query: Question["query"]): Promise<Uint8Array<ArrayBuffer>> {
    this.thread ??= this.start();
    const { worker, waiting, idle } = this.thread;
    if (waiting.size >= MAX_WAITING) throw new ApiError("queue_full", `${MAX_WAITING} requests are waiting`);
    idle.refresh();
    const id = this.asked++;
    worker.postMessage({ id, topic, query } satisfies Question);
    const reply = await new Promise<Reply>((resolve) => waiting.set(id, resolve));
    waiting.delete(id);
    if ("code" in reply) throw new ApiError(reply.code, reply.message);
    return reply.json;
  }

  /** The thread is asked to end, since terminating it inside a native module can abort the process. */
  async close(): Promise<void> {
    const { thread } = this;
    this.thread = undefined;
    thread?.worker.postMessage("close");
    await thread?.ended;
  }

  private start(): Thread {
    // SQLite is set up through the process's environment, of which a thread would otherwise get a copy.
    const worker = new Worker(new URL("worker.js", import.meta.url), { workerData: this.options, env: SHARE_ENV });
    const waiting: Thread["waiting"] = new Map();
    const idle = setTimeout(() => (waiting.size > 0 ? idle.refresh() : void this.close()), IDLE_MS).unref();
    let message = "the viewer is closing";
    worker.on("message", (reply: Reply) => waiting.get(reply.id)?.(reply));
    worker.on("error", (error) => {
      message = `the viewer's thread failed: ${messageOf(error)}`;
    });
    const ended = new Promise((resolve) => worker.once("exit", resolve)).then(() => {
      clearTimeout(idle);
      if (this.thread?.worker === worker) this.thread = undefined;
      for (const [id, settle] of waiting) settle({ id, code: "unavailable", message });
    });
    return { worker, waiting, ended, idle };
  }
}
