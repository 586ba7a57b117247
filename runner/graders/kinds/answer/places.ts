// Each mention in a reply, with the words around it.
import type { Mark } from "./marks.js";
import { isFiller, type Mention, NEGATION, REJECTION, SENTENCE_END, wordsIn } from "./wording.js";

export interface Place<M extends Mention = Mention> {
  readonly mention: M;
  /** Its sentence's number. A line break ends a sentence too. */
  readonly sentence: number;
  /** The text since the mention before it. */
  readonly gap: string;
  /** The words of its sentence on each side, as far as the next mention. */
  readonly before: string;
  readonly after: string;
  readonly isDenied: boolean;
  /** The mark that it is the first thing in. */
  readonly mark: Mark | undefined;
}

/** Words further away say nothing of a mention. */
export const NEAR_CHARS = 300;

export function placesOf<M extends Mention>(reply: string, marks: readonly Mark[], mentions: readonly M[]): Place<M>[] {
  const places: Place<M>[] = [];
  for (const [at, mention] of mentions.entries()) {
    const previous = places.at(-1);
    const gapStart = previous?.mention.end ?? 0;
    const gap = reply.slice(gapStart, mention.start);
    const sentences = gap.split(SENTENCE_END);
    const following = reply.slice(mention.end, mentions[at + 1]?.start).slice(0, NEAR_CHARS);
    const before = wordsIn(sentences.at(-1)?.slice(-NEAR_CHARS) ?? "");
    const after = wordsIn(following.split(SENTENCE_END, 1)[0] ?? "");
    const isDeniedToo = previous?.isDenied === true && /^n?or$/.test(wordsIn(gap));
    const isOpenedBy = ({ start, end }: Mark): boolean =>
      gapStart <= start &&
      start < mention.end &&
      mention.start < end &&
      isFiller(wordsIn(reply.slice(start, mention.start)));
    places.push({
      mention,
      sentence: (previous?.sentence ?? 0) + sentences.length - 1,
      gap,
      before,
      after,
      isDenied: NEGATION.test(before) || REJECTION.test(after) || isDeniedToo,
      mark: marks.findLast(isOpenedBy),
    });
  }
  return places;
}
