// How many ids an image becomes, and which, is up to the engine's processor. It is asked once for each image, so that
// a prompt is whole before it is sent. Each call's echo is then held to it, which catches an engine that tokenizes anew.
import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { MAX_PROMPT_IMAGE_BYTES, UNREADABLE_IMAGE } from "../../common/images.js";
import type { Engine } from "../engines/engine.js";
import { CutShort, Sample } from "../engines/sample.js";
import type { Model } from "../model/model.js";
import { type Image, type ImageSpan, imageMark } from "../turn/images.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import { generateAcrossUpdates } from "./across-updates.js";
import type { TurnRequest } from "./policy.js";

const CACHED_IDS = 8 * 2 ** 20;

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
class WrongEcho extends ApiError {}

/** Ends its request at the echo. */
class EchoSample extends Sample {
  echo: readonly number[] = [];

  override noteExpandedPrompt(ids: readonly number[]): never {
    this.echo = ids;
    throw new CutShort("length");
  }
}

/** The engine is sent them all in each call, even those that `previous_response_id` kept out of the agent's body. */
export function refuseHeavyImages(spans: readonly ImageSpan[], turn: TurnRequest): void {
  let bytes = 0;
  for (const { digest } of spans) {
    bytes += turn.imageOf(digest).bytes.length;
    if (bytes > MAX_PROMPT_IMAGE_BYTES)
      throw new ApiError("request_too_large", `the prompt's images are over ${MAX_PROMPT_IMAGE_BYTES} bytes`);
  }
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

  async idsOf(image: Image, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const ids = this.known.get(image.digest) ?? (await this.askOrRefuse(image, turn, stream));
    this.known.set(image.digest, ids);
    return ids;
  }

  /** The policy can write a file that breaks the engine, and must not get a `null` reward for that. */
  private async askOrRefuse(image: Image, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const ask = (each: Image): Promise<Uint32Array> => this.ask(each, turn, stream);
    return ask(image).catch(async () => {
      await ask(PLAIN_IMAGE);
      return ask(image).catch(async (error: unknown) => {
        if (error instanceof WrongEcho) throw error;
        await ask(PLAIN_IMAGE);
        throw new ApiError("invalid_request", `${UNREADABLE_IMAGE}: ${messageOf(error)}`);
      });
    });
  }

  private ask(image: Image, turn: TurnRequest, stream: ReplyStream): Promise<Uint32Array> {
    const { model, engine, tokenId } = this;
    const isSalted = turn.prefixCache !== "flushed";
    return askExpansion(model, tokenId, image, turn, (sample) => {
      stream.isExpandingImages = true;
      return sample.resultOf(
        generateAcrossUpdates({ engine, sample, stream, isSalted, ...turn.updates }),
        stream.signal,
      );
    });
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
  const what = isKept || echo.length === 0 ? "did not expand an image" : "tokenized a prompt with an image anew";
  throw new WrongEcho("engine_failed", `the engine failed: it ${what}; --images placeholder does without them`);
}
