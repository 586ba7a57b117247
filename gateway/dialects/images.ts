// The images of one request. Only data that it holds counts: nothing is ever fetched.
import { hash } from "node:crypto";
import { randomId } from "../../common/digest.js";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { imageHeader, MAX_IMAGES } from "../../common/images.js";
import { type Image, imageDigests, imageMark, withoutMarks } from "../turn/images.js";
import type { Message, ModelCall } from "../turn/types.js";

export function readImage(base64: string): Image {
  const bytes = Buffer.from(base64, "base64");
  try {
    return { bytes, ...imageHeader(bytes), digest: hash("sha256", bytes) };
  } catch (error) {
    throw new ApiError("invalid_request", messageOf(error));
  }
}
export type ReadImage = typeof readImage;

/** No client knows it. It becomes a mark last of all, so that no text can pass for one, however it was joined. */
const STAND_IN = randomId();
/** With the newlines that joined it to other parts, as templates put nothing between an image and its text. */
const STAND_INS = new RegExp(`\n?${STAND_IN}([0-9a-f]{64})\n?`, "g");

/** A later call has the same objects, whose text need not be searched again. */
const withoutImages = new WeakSet<Message>();

export class CallImages {
  private readonly files = new Map<string, Image>();
  private inherited: ReadonlySet<Message> = new Set();
  private count = 0;

  constructor(private readonly read: ReadImage) {}

  /** Gives what stands for it in a message until `marked`. */
  add(base64: string): string {
    this.countMore(1);
    const image = this.read(base64);
    this.files.set(image.digest, image);
    return STAND_IN + image.digest;
  }

  /** Messages from the store, whose marks are ours. */
  inherit(messages: readonly Message[]): void {
    this.inherited = new Set(messages);
    this.countMore(imageDigests(messages).length);
  }

  /** The assistant's text is never read for marks, and must stay as it was sampled. */
  marked(messages: readonly Message[]): Pick<ModelCall, "messages" | "images"> {
    const mark = (message: Message): Message => {
      if (message.role === "assistant" || this.inherited.has(message)) return message;
      if (withoutImages.has(message)) return message;
      const content = withoutMarks(message.content).replace(STAND_INS, (_, digest: string) => imageMark(digest));
      if (content !== message.content) return { ...message, content };
      withoutImages.add(message);
      return message;
    };
    return { messages: messages.map(mark), images: this.files };
  }

  private countMore(images: number): void {
    this.count += images;
    if (this.count > MAX_IMAGES)
      throw new ApiError("invalid_request", `Too much media: a call can hold ${MAX_IMAGES} images at most`);
  }
}
