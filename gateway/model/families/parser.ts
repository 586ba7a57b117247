// The one parser of replies. A family's fields say what it looks for.
import type { FinishReason, TextDelta, Warning } from "../../turn/types.js";
import type { CallRegion, Delimiter, Grammar, Region, TextRegion } from "./grammar.js";
import type { ValueEnd } from "./literals.js";
import type { Match } from "./pattern.js";
import { malformedCall, type ParsedCall, type ParseEnd, type ParseOptions, TRUNCATED_CALL } from "./reading.js";
import { TextWriter } from "./text-writer.js";

/** How many closers a reply can have inside its values. Each costs another reading of the call. */
const MAX_INNER_CLOSERS = 256;
/** How many calls can leave their bracket open before a later one. Each costs another reading of the rest of the reply. */
const MAX_OPEN_CALLS = 16;
/** Undecided text longer than this is searched again only once it has grown by an eighth. */
const SHORT_CHARS = 256;
const PIECES = new RegExp(`[^]{1,${SHORT_CHARS}}`, "gu");
/** How far a pattern can look behind. */
const CONTEXT_CHARS = 64;

interface OpenCall {
  readonly region: CallRegion;
  readonly opener: string;
  readonly groups: Match["groups"];
  readonly valueEnd: ValueEnd | undefined;
  body: string;
  /** The end of the first closer that seemed to stand in a value. If no later one completes the call, it ended there. */
  firstClosed?: number;
}

/** With no marker and no name, it is an answer that happens to start as a call does. */
const isMeantAsCall = ({ opener, body }: OpenCall): boolean => opener !== "" || body.includes('"name"');

/** The closer that seemed to stand in a value is followed by the next call, so it was this one's. */
function hasRunOn({ region, body, firstClosed }: OpenCall): boolean {
  const next = region.reader.hasBareValues && firstClosed !== undefined && region.opener.search(body, firstClosed);
  return next ? !body.slice(firstClosed, next.start).trim() : false;
}

/** Models put a further call after one that has no closer, with no opener of its own. */
const FURTHER_CALL = /^[\s;]*[[{].*"name"/s;

interface Found {
  readonly delimiter: Delimiter;
  readonly match: Match;
}

/**
 * Reads one reply, and gives the same however it is cut. Reasoning runs to its closer, so a call inside unclosed
 * reasoning is reasoning. A marker out of place is text, and so is a call that does not parse: nothing is repaired.
 */
export class ReplyParser {
  private buffer = "";
  /** How much of the buffer has been read. */
  private at = 0;
  private searchAgainAt = 0;
  /** Pieces of text that a malformed call had taken in, and that are to be read again. The last comes first. */
  private readonly unread: string[] = [];
  /** Where the stop token starts in the buffer. Patterns can match it, but it is never text. */
  private limit = Number.POSITIVE_INFINITY;
  /** Those that have matched nothing at this place, and so must not match here again. */
  private readonly spent = new Set<Delimiter>();
  private region: TextRegion | undefined;
  private call: OpenCall | undefined;
  private readonly opened = new Set<Region["type"]>();
  /** Text outside any field, in a format where that is a message's header. */
  private header = "";
  /** All that was read as text or dropped, and the latest reasoning. */
  private readonly passed = { text: "", reasoning: "" };
  /** How much of that text came before the latest call that has no closer. */
  private lastCallAt = Number.POSITIVE_INFINITY;
  private innerClosers = 0;
  private openCalls = 0;
  private readonly writers = { text: new TextWriter(), reasoning: new TextWriter() };
  private deltas: TextDelta[] = [];
  private readonly calls: ParsedCall[] = [];
  private readonly warnings: Warning[] = [];
  private readonly openers: readonly Delimiter[];

  constructor(
    private readonly grammar: Grammar,
    private readonly options: ParseOptions,
  ) {
    this.openers = options.tools.length > 0 ? grammar.openers : grammar.openers.filter(({ isForCalls }) => !isForCalls);
    if (grammar.startsWithNewline) this.writers.text.cross();
    if (options.startsInReasoning && grammar.reasoning[0]) this.openText(grammar.reasoning[0]);
  }

  get inReasoning(): boolean {
    return this.region?.type === "reasoning";
  }

  /** Whitespace after the text so far. It is text too, unless a marker follows. */
  get heldText(): string {
    return this.region || this.call || this.grammar.hasHeaders ? "" : this.writers.text.held;
  }

  /** The part of `heldText` that is new since the last call, and up to `overlap` characters before it. */
  takeHeldEnd(overlap: number): string {
    return this.heldText && this.writers.text.takeHeldEnd(overlap);
  }

  /** What follows the text so far, and may be the start of a marker. Empty if it is longer than `most`. */
  undecided(most = Number.POSITIVE_INFINITY): string {
    return this.call || this.inReasoning || this.buffer.length - this.at > most ? "" : this.buffer.slice(this.at);
  }

  /** Whether this text, if it came next, would neither hold a delimiter nor leave one begun. */
  isPlain(scanned: string): boolean {
    const { buffer, at } = this;
    if (at < buffer.length || this.call?.valueEnd || this.spent.size > 0) return false;
    const delimiters = (this.call?.region ?? this.region)?.closers ?? this.openers;
    return delimiters.every(({ pattern }) => pattern.searchSoFar(buffer + scanned, at) === null);
  }

  push(scanned: string): TextDelta[] {
    this.feed(scanned);
    return this.takeDeltas();
  }

  /** Gives up the whitespace that the text or the reasoning so far ends with, without waiting for what follows. */
  release(): TextDelta {
    const type = this.inReasoning ? "reasoning" : "text";
    const text = this.writers[type].held;
    this.writers[type].held = "";
    return { type, text };
  }

  /** `stopToken` is the spelling of the one that ended the reply. */
  end(reason: FinishReason, stopToken = ""): ParseEnd {
    do {
      this.feed("");
      this.read();
      if (reason === "length") this.dropCutOpener();
      this.limit = this.buffer.length;
      this.buffer += stopToken;
      this.read(reason);
      if (this.call) this.endOpenCall(this.call, reason);
      this.limit = Number.POSITIVE_INFINITY;
    } while (this.unread.length > 0);

    if (reason === "stop") {
      this.writeStray(this.header.trim() && this.header);
      this.warnOfUnreadParts();
    }
    if (this.calls.length === 0) this.send("text", this.heldText);
    return { deltas: this.takeDeltas(), calls: this.calls, warnings: this.warnings };
  }

  private feed(scanned: string): void {
    for (let piece: string | undefined = scanned; piece !== undefined; piece = this.unread.pop()) {
      this.buffer += piece;
      if (this.buffer.length < this.searchAgainAt) continue;
      this.read();
      const kept = this.grammar.looksBack ? Math.min(this.at, CONTEXT_CHARS) : 0;
      this.buffer = this.buffer.slice(this.at - kept);
      this.at = kept;
      this.searchAgainAt = this.buffer.length > SHORT_CHARS ? this.buffer.length * 1.125 : 0;
    }
  }

  /** Reads all that is certain. With `ending`, no more text will come. */
  private read(ending?: FinishReason): void {
    for (;;) {
      const { call } = this;
      const valueEnd = call?.valueEnd?.findIn(this.buffer, this.at, ending !== undefined) ?? -1;
      if (call && valueEnd >= 0) {
        this.pass(this.take(valueEnd));
        this.closeCall(call, "", {});
        continue;
      }
      const next = this.next(ending);
      this.pass(this.take(typeof next === "number" ? next : next.match.start));
      if (typeof next === "number") return;
      this.cross(next);
    }
  }

  /** The earliest delimiter, and the longest of those. If none is certain, the end of the text that cannot hold one. */
  private next(ending?: FinishReason): Found | number {
    const { buffer } = this;
    let [best, certain]: [Found | undefined, number] = [undefined, buffer.length];
    for (const delimiter of (this.call?.region ?? this.region)?.closers ?? this.openers) {
      const { pattern, opens } = delimiter;
      if (opens?.atStart && !this.isAtStart(opens)) continue;
      const from = this.at + Number(this.spent.size > 0 && this.spent.has(delimiter));
      const match = ending ? pattern.search(buffer, from) : pattern.searchSoFar(buffer, from);
      if (match === null) continue;
      const start = typeof match === "number" ? match : match.start;
      if (opens?.atStart && buffer.slice(this.at, start).trim()) continue;
      if (typeof match === "number") certain = Math.min(certain, start);
      else if (!best || (start - best.match.start || best.match.end - match.end) < 0) best = { delimiter, match };
    }
    // The end of the reply can close a call, unless the limit made it.
    return best && (best.match.start < certain || (this.call && ending === "stop")) ? best : certain;
  }

  private isAtStart({ type }: Region): boolean {
    return !this.writers.text.hasWritten && !this.opened.has("call") && !this.opened.has(type);
  }

  private take(end: number): string {
    const text = this.buffer.slice(this.at, Math.min(end, this.limit));
    if (end > this.at && this.spent.size > 0) this.spent.clear();
    this.at = end;
    return text;
  }

  private pass(text: string): void {
    if (!text) return;
    if (this.call) {
      this.call.body += text;
      return;
    }
    const { type = "text", isVerbatim } = this.region ?? {};
    this.passed[type] += text;
    if (!this.region && this.grammar.hasHeaders) this.header += text;
    else this.send(type, this.writers[type].write(text, isVerbatim));
  }

  private cross({ delimiter, match }: Found): void {
    const text = this.take(match.end);
    if (match.start === match.end) this.spent.add(delimiter);
    const { opens } = delimiter;
    if (this.call) this.closeCall(this.call, text, match.groups);
    else if (this.region) this.closeText(this.region);
    else if (opens?.type === "call") {
      const valueEnd = opens.closers.length > 0 ? undefined : opens.reader.valueEnd();
      this.call = { region: opens, opener: text, groups: match.groups, valueEnd, body: "" };
      this.opened.add("call");
    } else if (opens) this.openText(opens);
    this.header = "";
  }

  private openText(region: TextRegion): void {
    this.region = region;
    this.opened.add(region.type);
    this.passed.reasoning = "";
    this.writers.text.cross();
    this.writers[region.type].cross(region.join);
  }

  private closeText({ type }: TextRegion): void {
    this.send(type, this.writers[type].close());
    this.writers.text.cross();
    this.region = undefined;
  }

  private closeCall(call: OpenCall, closer: string, groups: Match["groups"]): void {
    const { reader, closers } = call.region;
    const calls = hasRunOn(call) ? null : reader.read(call.body, { ...call.groups, ...groups }, this.options.tools);
    if (!calls && closers.length > 0 && reader.endsInValue(call.body) && this.innerClosers++ < MAX_INNER_CLOSERS) {
      call.body += closer;
      call.firstClosed ??= call.body.length;
    } else if (!calls) this.giveAsText(call, closer, "a call was not in the model's format");
    else if (this.grammar.isSingleCall && this.calls.length > 0)
      this.giveAsText(call, closer, "the format has room for one call");
    else {
      this.call = undefined;
      this.calls.push(...calls);
      if (call.valueEnd) this.lastCallAt = this.passed.text.length;
      this.writers.text.held = "";
    }
  }

  private endOpenCall(call: OpenCall, reason: FinishReason): void {
    if (reason === "length" && isMeantAsCall(call)) this.warnings.push(TRUNCATED_CALL);
    else if (call.region.closers.length > 0 || reason === "length")
      this.giveAsText(call, "", "a call was never closed");
    else {
      const next = call.opener ? call.region.opener.search(call.body)?.start : undefined;
      if (next !== undefined && this.openCalls++ < MAX_OPEN_CALLS)
        if (!call.region.reader.endsInValue(call.body.slice(0, next))) call.firstClosed = next;
      this.closeCall(call, "", {});
    }
  }

  private giveAsText(call: OpenCall, closer: string, fault: string): void {
    if (isMeantAsCall(call)) this.warnings.push(malformedCall(fault));
    this.call = undefined;
    const { opener, body, firstClosed } = call;
    const [written, rest] =
      firstClosed === undefined ? [body + closer] : [body.slice(0, firstClosed), body.slice(firstClosed)];
    this.writeStray(this.grammar.hasHeaders ? body.slice(0, firstClosed) : opener + written);
    if (rest === undefined) return;
    this.unread.push(...((rest + closer + this.take(this.buffer.length)).match(PIECES) ?? []).reverse());
    this.buffer = "";
    this.at = 0;
  }

  private dropCutOpener(): void {
    const [{ buffer, at, grammar }, undecided] = [this, this.undecided()];
    const isCall = this.openers.some(
      ({ opens, pattern }) => opens?.type === "call" && pattern.searchSoFar(buffer, at) === at,
    );
    // A letter or two, such as the end of a role's name, say nothing.
    if (this.region || !isCall || !(grammar.hasHeaders ? undecided.length > 2 : this.hasCallMarker(undecided))) return;
    this.take(buffer.length);
    this.warnings.push(TRUNCATED_CALL);
  }

  private warnOfUnreadParts(): void {
    const { passed, warnings } = this;
    if (this.inReasoning && this.hasCallMarker(passed.reasoning))
      warnings.push(malformedCall("a call stood in reasoning that was never closed"));
    if (
      warnings.length === 0 &&
      (this.hasCallMarker(passed.text) || FURTHER_CALL.test(passed.text.slice(this.lastCallAt)))
    )
      warnings.push(malformedCall("a call was not in the model's format"));
    for (const [type, name] of this.grammar.required)
      if (!this.opened.has(type) && !(type === "text" && this.writers.text.hasWritten))
        warnings.push({ code: "missing_field", detail: `the reply has no ${name}, which its family requires` });
  }

  private hasCallMarker(text: string): boolean {
    return this.options.tools.length > 0 && this.grammar.callMarkers.some((marker) => text.includes(marker));
  }

  /** Text that no field of text holds. Where there are headers, it is a message of its own. */
  private writeStray(text: string): void {
    const { hasHeaders } = this.grammar;
    if (hasHeaders && text) this.writers.text.cross("\n");
    this.send("text", this.writers.text.write(text, hasHeaders));
  }

  private send(type: TextDelta["type"], text: string): void {
    if (text) this.deltas.push({ type, text });
  }

  private takeDeltas(): TextDelta[] {
    const { deltas } = this;
    this.deltas = [];
    return deltas;
  }
}
