// Asks the server, and goes on asking while the page is in sight.
import { useEffect, useState } from "preact/hooks";
import type { Answers } from "../api.js";
import type { Topic } from "../queries.js";
import { type Params, queryOf } from "./route.js";

const LIVE_MS = 2000;

export interface Problem {
  /** 0 when the server cannot be reached. */
  readonly status: number;
  readonly message: string;
}

export interface Asked<T> {
  /** The latest answer, which stays while another is awaited. */
  readonly answer?: T | undefined;
  readonly problem?: Problem;
  /** The answer is to an earlier question. */
  readonly stale: boolean;
}

interface Options<T> {
  /** How long to wait before asking again. Null means never. */
  readonly againMs?: (answer: T) => number | null;
  /** It is asked again when this changes. */
  readonly stamp?: string;
}

export const once = (): null => null;
export const live = (): number => LIVE_MS;

async function ask(url: string, signal: AbortSignal): Promise<string | Problem> {
  try {
    const response = await fetch(url, { signal });
    return response.ok
      ? await response.text()
      : { status: response.status, message: (await response.json()).error.message };
  } catch {
    return { status: 0, message: "The server cannot be reached." };
  }
}

export function useAnswer<T extends Topic>(
  topic: T,
  params: Params,
  { againMs = live, stamp }: Options<Answers[T]> = {},
): Asked<Answers[T]> {
  const url = `api/${topic}${queryOf(params)}`;
  const [state, setState] = useState<Omit<Asked<Answers[T]>, "stale"> & { url?: string }>({});
  useEffect(() => {
    const left = new AbortController();
    let [timer, shown, waitMs]: [number, string, number | null] = [0, "", LIVE_MS];
    async function poll(): Promise<void> {
      const reply = document.hidden && shown ? shown : await ask(url, left.signal);
      if (left.signal.aborted) return;
      if (typeof reply !== "string") {
        [shown, waitMs] = ["", LIVE_MS];
        setState((last) => ({ url, problem: reply, answer: last.url === url ? last.answer : undefined }));
      } else if (reply !== shown) {
        const answer = JSON.parse(reply);
        [shown, waitMs] = [reply, againMs(answer)];
        setState({ url, answer });
      }
      if (waitMs !== null) timer = window.setTimeout(poll, waitMs);
    }
    void poll();
    return () => {
      left.abort();
      clearTimeout(timer);
    };
  }, [url, stamp, againMs]);
  return { ...state, stale: state.url !== url };
}
