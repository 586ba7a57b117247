// The thread that reads the stores, so that no question of the page's holds up a model call.
import { parentPort, workerData } from "node:worker_threads";
import { lowerPriority } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { ApiError, type ErrorCode } from "../../common/http/errors.js";
import type { Topic } from "./api.js";
import { Answerer } from "./data/answerer.js";

export interface Question {
  readonly id: number;
  readonly topic: Topic;
  readonly query: Readonly<Record<string, string>>;
}

export type Reply =
  | { readonly id: number; readonly json: Uint8Array<ArrayBuffer> }
  | { readonly id: number; readonly code: ErrorCode; readonly message: string };

let answerer: Answerer | undefined;

async function answer({ id, topic, query }: Question): Promise<void> {
  try {
    if (answerer?.isOutdated()) {
      answerer.close();
      answerer = undefined;
    }
    answerer ??= new Answerer(workerData);
    const json = new TextEncoder().encode(JSON.stringify(await answerer.answer(topic, query)));
    parentPort?.postMessage({ id, json } satisfies Reply, [json.buffer]);
  } catch (error) {
    const code = error instanceof ApiError ? error.code : "unavailable";
    parentPort?.postMessage({ id, code, message: messageOf(error) } satisfies Reply);
  }
}

// Only Linux gives each thread a priority of its own.
if (workerData.yields && process.platform === "linux") lowerPriority();

parentPort?.on("message", (question: Question | "close") => {
  if (question !== "close") return void answer(question);
  answerer?.close();
  parentPort?.close();
});
