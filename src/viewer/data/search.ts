// Finds text that someone has typed, or copied from the page.
import { anyOf } from "../../../gateway/model/tokenizer.js";
import type { Message } from "../../../gateway/turn/types.js";
import type { Stores } from "../../records/stores.js";
import type { EpisodeSummary } from "../../records/summary.js";
import { shownArguments } from "../arguments.js";

const SLICE_MS = 300;
const REMEMBERED_PHRASES = 8;

/** How the page spells a character that would otherwise be hidden. */
const CODE = /(\\x[\da-f]{2}|\\u\{(?:10|[\da-f])?[\da-f]{1,4}\})/;
const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/g;

const wordsIn = (text: string): string[] => text.match(/\S+/g) ?? [];
const charOf = (code: string): string => String.fromCodePoint(Number.parseInt(code.replace(/[\\xu{}]/g, ""), 16));

const patternOfWord = (word: string): string =>
  word
    .split(CODE)
    .map((part, at) => (at % 2 ? `(?:${anyOf([part, charOf(part)])})` : part && anyOf([part])))
    .join("");

/** Any white space matches any other, since a search box turns the line breaks that are pasted into spaces. */
const patternOf = (phrase: string): RegExp => new RegExp(wordsIn(phrase).map(patternOfWord).join("\\s+"), "iu");

/** Each word must be in one of the texts, in any case. */
export function hasWords<T>(words: string, textsOf: (item: T) => readonly (string | null)[]): (item: T) => boolean {
  const patterns = wordsIn(words).map(patternOf);
  return (item) => patterns.every((word) => textsOf(item).some((text) => text !== null && word.test(text)));
}

function unescaped(json: string): string {
  try {
    return json.replace(JSON_STRING, (text) => JSON.parse(text));
  } catch {
    return json;
  }
}

/** The message as the page shows it. Then each call's JSON, as the model wrote it and as its tool reads it. */
function textsOf(message: Message): string[] {
  if (message.role !== "assistant") return [message.content];
  const { reasoning, content, toolCalls } = message;
  const calls = toolCalls.flatMap((call) => [call.name, ...shownArguments(call.arguments).flat()]);
  const written = toolCalls.flatMap((call) => [call.arguments, unescaped(call.arguments)]);
  return [[reasoning, content, ...calls].join("\n"), ...written];
}

/** Finds a phrase in the messages of ended episodes. There is no index, so each call reads on for a short while. */
export class TranscriptSearch {
  private readonly verdicts = new Map<string, Map<string, boolean>>();

  among(
    stores: Stores,
    episodes: readonly EpisodeSummary[],
    phrase: string,
  ): { found: EpisodeSummary[]; unsearched: number } {
    const [verdicts, pattern] = [this.verdictsOn(phrase), patternOf(phrase)];
    const hasPhrase = (message: Message): boolean => textsOf(message).some((text) => pattern.test(text));
    const deadline = performance.now() + SLICE_MS;
    let unsearched = 0;
    const found = episodes.filter(({ source: { session }, outcome }) => {
      if (!session || outcome === null) return false;
      const { id, folder } = session;
      if (verdicts.has(id)) return verdicts.get(id);
      if (unsearched > 0 || performance.now() > deadline) unsearched++;
      else verdicts.set(id, stores.sessions.get(folder)?.messagesOf(id).some(hasPhrase) ?? false);
      return verdicts.get(id);
    });
    return { found, unsearched };
  }

  private verdictsOn(phrase: string): Map<string, boolean> {
    const verdicts = this.verdicts.get(phrase) ?? new Map<string, boolean>();
    this.verdicts.delete(phrase);
    this.verdicts.set(phrase, verdicts);
    for (const old of [...this.verdicts.keys()].slice(0, -REMEMBERED_PHRASES)) this.verdicts.delete(old);
    return verdicts;
  }
}
