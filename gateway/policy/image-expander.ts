// How many ids an image becomes, and which, is up to the engine's processor. It is asked once for each image, so that
// a prompt is whole before it is sent. Each call's echo is then held to it, which catches an engine that tokenizes anew.
import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { UNREADABLE_IMAGE } from "../../common/images.js";
import type { Engine } from "../engines/engine.js";
import { CutShort, Sample } from "../engines/sample.js";
import type { Model } from "../model/model.js";
import type { ImageIds } from "../tree/expansion.js";
import { type Image, imageMark } from "../turn/images.js";
import { ReplyStream } from "../turn/reply-stream.js";
import { generateAcrossUpdates } from "./across-updates.js";
import type { TurnRequest } from "./policy.js";

const CACHED_IDS = 8 * 2 ** 20;
const COUNT_PATIENCE_MS = 10_000;
/** What a count takes an image for, if the engine cannot say. */
const USUAL_LENGTH = 1024;

const GREY_PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAAAAACPAi4CAAAAK0lEQVR42u3MMREAAAgEoNfkRjeEmwcBqMlNRyAQCAQCgUAgEAgEAsHzYAFAdAEArKmlZAAAAABJRU5ErkJggg==",
  "base64",
);
/** An engine that fails on this fails on all images, so the agent's is not to blame. */
export const PLAIN_IMAGE: Image = {
  digest: hash("sha256", GREY_PNG),
  mediaType: "image/png",
  width: 64,
  height: 64,
  bytes: GREY_PNG,
};

/** The engine read the image, so the image is not to blame. */
class WrongEcho extends ApiError {
  constructor(what: string) {
    super("engine_failed", `the engine failed: it ${what}; --images placeholder does without them`);
  }
}

/** The echo is the very prompt that was sent. */
class NotExpanded extends WrongEcho {}

/** Ends its request at the echo. */
class EchoSample extends Sample {
  echo: readonly number[] = [];

  override noteExpandedPrompt(ids: readonly number[]): never {
    this.echo = ids;
    throw new CutShort("length");
  }
}

/** A server can be started without the model's vision part, and says nothing of that until it is sent an image. */
function withRemedy(error: unknown): never {
  if (error instanceof WrongEcho || !(error instanceof ApiError) || error.code !== "engine_failed") throw error;
  throw new ApiError(error.code, `${error.message}; if it is to take no images, give --images placeholder`);
}

export class ImageExpander {
  private readonly known = new LRUCache<string, Uint32Array>({
    maxSize: CACHED_IDS,
    sizeCalculation: ({ length }) => length,
  });

  constructor(
    private readonly model: Model,
    private readonly engine: Engine,
    readonly tokenId: number,
  ) {}

  forCall(turn: TurnRequest, stream: ReplyStream): ImageIds {
    return { tokenId: this.tokenId, idsOf: (digest) => this.idsOf(digest, turn, stream) };
  }

  /** A count's failure is not recorded and its wait is on the agent's clock, so it guesses where a call would fail or wait. */
  forCount(turn: TurnRequest): ImageIds {
    const stream = new ReplyStream();
    const stopAsking = (): void => stream.cancel(new Error("the engine gave no answer"));
    const idsOf = async (digest: string): Promise<Uint32Array> => {
      if (turn.updates.weights.status.paused) stopAsking();
      const timer = setTimeout(stopAsking, COUNT_PATIENCE_MS);
      try {
        return await this.idsOf(digest, turn, stream);
      } catch (error) {
        if (error instanceof ApiError && error.code === "invalid_request") throw error;
        stopAsking();
        return new Uint32Array(USUAL_LENGTH).fill(this.tokenId);
      } finally {
        clearTimeout(timer);
      }
    };
    return { tokenId: this.tokenId, idsOf };
  }

  private async idsOf(digest: string, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const ids = this.known.get(digest) ?? (await this.askOrRefuse(turn.imageOf(digest), turn, stream));
    this.known.set(digest, ids);
    return ids;
  }

  /** The policy can write a file that breaks the engine, and must not get a `null` reward for that. */
  private async askOrRefuse(image: Image, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const ask = (each: Image): Promise<Uint32Array> => this.ask(each, turn, stream);
    return ask(image).catch(async () => {
      await ask(PLAIN_IMAGE).catch(withRemedy);
      return ask(image).catch(async (error: unknown) => {
        // The engine does expand images, and some processors make one id of a few pixels.
        const isTiny = Math.max(image.width, image.height) < PLAIN_IMAGE.width;
        if (error instanceof NotExpanded && isTiny) return Uint32Array.of(this.tokenId);
        if (error instanceof WrongEcho) throw error;
        await ask(PLAIN_IMAGE);
        throw new ApiError("invalid_request", `${UNREADABLE_IMAGE}: ${messageOf(error)}`);
      });
    });
  }

  private async ask(image: Image, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const { model, engine, tokenId } = this;
    const isSalted = turn.prefixCache !== "flushed";
    const ids = await askExpansion(model, tokenId, image, turn, (sample) => {
      stream.isExpandingImages = true;
      return sample.resultOf(
        generateAcrossUpdates({ engine, sample, stream, isSalted, ...turn.updates }),
        stream.signal,
      );
    });
    // Or an agent that gives up on a long row of these would pass for one that a silent engine had kept waiting.
    stream.noteProgress(0);
    return ids;
  }
}

/** The ids that an engine makes of one image. `send` has it fill the sample. */
export async function askExpansion(
  model: Model,
  tokenId: number,
  image: Image,
  { sessionId, sampling, openedAt }: Pick<TurnRequest, "sessionId" | "sampling" | "openedAt">,
  send: (sample: Sample) => Promise<unknown>,
): Promise<Uint32Array> {
  const messages = [{ role: "user", content: imageMark(image.digest) }] as const;
  const text = model.template.render({ messages, tools: [], templateArgs: {} }, openedAt);
  const promptIds = await model.tokenizer.encode(text);
  const start = promptIds.indexOf(tokenId);
  const sample = new EchoSample({
    sessionId,
    promptIds,
    images: { tokenId, unpadded: model.unpadded, spans: [{ image, start, end: start + 1 }] },
    sampling: { ...sampling, max_tokens: 1 },
    stopIds: model.stopIds,
  });
  await send(sample);
  return runIn(sample.echo, promptIds, start);
}

/** What stands in the echo for the prompt's id at `start`. */
function runIn(echo: readonly number[], promptIds: Uint32Array, start: number): Uint32Array {
  const grownBy = echo.length - promptIds.length;
  const isKept = promptIds.every((id, at) => at === start || id === echo[at < start ? at : at + grownBy]);
  if (grownBy > 0 && isKept) return Uint32Array.from(echo.slice(start, start + grownBy + 1));
  if (grownBy === 0 && isKept && echo[start] === promptIds[start]) throw new NotExpanded("did not expand an image");
  throw new WrongEcho(
    isKept || echo.length === 0 ? "did not expand an image" : "tokenized a prompt with an image anew",
  );
}
