// Refuses a prompt for its images together. The policy chose to look at them, so that must not count as our fault.
import { ApiError } from "../../common/http/errors.js";
import { MAX_PROMPT_IMAGE_BYTES, MAX_PROMPT_PIXELS } from "../../common/images.js";
import { NoEngineFault } from "../engines/engine.js";
import type { ImageSpan } from "../turn/images.js";
import type { TurnRequest } from "./policy.js";

/** vLLM's words for its `--limit-mm-per-prompt`, and SGLang's for its `--limit-mm-data-per-request`. */
const ENGINE_LIMIT = /At most (\d+) image\(s\)|Image count \d+ exceeds limit (\d+)/;

/** The engine is sent them all in each call, even those that `previous_response_id` kept out of the agent's body. */
export function refuseHeavyImages(spans: readonly ImageSpan[], turn: TurnRequest): void {
  let [allBytes, allPixels] = [0, 0];
  for (const { digest } of spans) {
    const { bytes, width, height } = turn.imageOf(digest);
    allBytes += bytes.length;
    allPixels += width * height;
    if (allBytes > MAX_PROMPT_IMAGE_BYTES)
      throw new ApiError("request_too_large", `the prompt's images are over ${MAX_PROMPT_IMAGE_BYTES} bytes`);
    if (allPixels > MAX_PROMPT_PIXELS)
      throw new ApiError("request_too_large", `the prompt's images are over ${MAX_PROMPT_PIXELS} pixels`);
  }
}

/** For `catch`. An engine that takes no image at all is not the policy's doing. */
export function refuseIfTooManyImages(error: unknown): never {
  const [, vllm, sglang] = (error instanceof NoEngineFault && ENGINE_LIMIT.exec(error.message)) || [];
  const limit = Number(vllm ?? sglang);
  if (limit > 0) throw new ApiError("invalid_request", `Too much media: the engine takes ${limit} images at most`);
  throw error;
}
