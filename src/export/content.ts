// A message's text and images, for the formats that hold messages.
import { dataUrl } from "../../common/images.js";
import { partsOf, type Transcript } from "../../gateway/store/transcripts.js";
import type { Image } from "../../gateway/turn/images.js";
import type { Message } from "../../gateway/turn/types.js";
import { nameOf, type StoredEpisode } from "../records/episode.js";

export interface InlineImage {
  readonly mediaType: string;
  /** A `data:` URL, so that an export is one file wherever it goes. */
  readonly url: string;
}

export type ContentReader = (message: Message) => (string | InlineImage)[];

const inline = ({ mediaType, bytes }: Image): InlineImage => ({
  mediaType,
  url: dataUrl(mediaType, bytes),
});

export function contentReader(episode: StoredEpisode, { chain }: Transcript): ContentReader {
  return (message) =>
    partsOf(message, chain).map((part) => {
      if (typeof part === "string") return part;
      const image = episode.inSession((store, { id }) => store.images.get(id, part.digest));
      if (!image) throw new Error(`${nameOf(episode.header)} has lost its image ${part.digest}`);
      return inline(image);
    });
}
