// To parse, hash, render and encode megabytes would hold up every other call, and such a prompt seldom fits. So another
// thread first takes the same steps on its own copy of the session. Only what fits, or is in doubt, is then read here.
import { LRUCache } from "lru-cache";
import { REFUSE_TOOLS_HEADER } from "../../common/api.js";
import { Slices } from "../../common/async.js";
import { Rope } from "../../common/http/model-request.js";
import { type ModelRoute, routeNamed } from "../dialects/routes.js";
import type { Measured, Session } from "../session/session.js";
import { readRequest } from "./read-request.js";

const HUGE_BYTES = 2 ** 20;
const SESSIONS_KEPT = 100_000;
/** A body has seldom more for each token of its prompt. */
const BYTES_PER_TOKEN = 6;

export interface HugeCall {
  readonly sessionId: string;
  readonly route: string;
  /** Those that can bear on its prompt. */
  readonly headers: ReadonlyMap<string, string | undefined>;
  readonly body: Uint8Array<ArrayBuffer>;
}

/** Runs `measureCall` on another thread, which takes over the body. It gives null where that fails or takes long. */
export type MeasureAside = (call: HugeCall) => Promise<Measured | null>;

/** Null unless its length is all that the call's answer can depend on. Nothing is recorded. */
export async function measureCall(
  session: Session,
  { route: name, headers, body }: HugeCall,
): Promise<Measured | null> {
  const { job, dialect } = routeNamed(name) as ModelRoute;
  const { call } = await readRequest(session, dialect, new Rope([Buffer.from(body.buffer)]), undefined);
  // Only the engine knows an image's length.
  if (call.images?.size) return null;
  if (job === "count") return { tokens: await session.count(call), echoed: [] };
  if (call.outputFormat || call.maxTokens === 0 || headers.get(REFUSE_TOOLS_HEADER)) return null;
  return session.measure(call, (header) => headers.get(header));
}

async function copyOf(body: Rope): Promise<Uint8Array<ArrayBuffer>> {
  const [copy, slices] = [Buffer.allocUnsafeSlow(body.length), new Slices()];
  for (let at = 0; at < body.length; at += Slices.BYTES)
    await slices.did(body.bytes(at, at + Slices.BYTES).copy(copy, at));
  return copy;
}

interface Sizes {
  /** Of the session's bodies that were read here. */
  longest: number;
  /** A body is huge if it is longer by this much. */
  growth: number;
}

export class HugeCalls {
  /** It outlasts a session's stay in memory. */
  private readonly sizes = new LRUCache<string, Sizes>({ max: SESSIONS_KEPT });

  constructor(
    private readonly measureAside: MeasureAside,
    private readonly contextLength: number,
  ) {}

  /** Undefined for a body of a usual size. Null, and no rejection, leaves the call to this thread too. */
  measure(
    session: Session,
    route: ModelRoute,
    header: (name: string) => string | undefined,
    body: Rope,
  ): Promise<Measured | null> | undefined {
    if (body.length < HUGE_BYTES / 4) return undefined;
    const { id, settings } = session.record;
    // After a restart, a long session's next body is not all new.
    const sizes = this.sizes.get(id) ?? { longest: BYTES_PER_TOKEN * session.lastPromptLength, growth: HUGE_BYTES };
    this.sizes.set(id, sizes);
    const growth = body.length - sizes.longest;
    if (growth < sizes.growth) {
      sizes.longest = Math.max(sizes.longest, body.length);
      return undefined;
    }
    const names = settings.call_rules.flatMap((rule) => Object.keys(rule.headers ?? {}));
    const headers = new Map([REFUSE_TOOLS_HEADER, ...names].map((name) => [name, header(name)]));
    return this.ask({ sessionId: id, route: route.name, headers }, body).then((measured) => {
      if (measured && (route.job === "count" || measured.tokens >= this.contextLength)) return measured;
      // An agent that adds a large image in each call is not made to wait for each.
      [sizes.longest, sizes.growth] = [body.length, 2 * growth];
      return null;
    });
  }

  private async ask(call: Omit<HugeCall, "body">, body: Rope): Promise<Measured | null> {
    return this.measureAside({ ...call, body: await copyOf(body) });
  }
}
