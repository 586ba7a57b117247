import { unbroken } from "./scanner.js";

/** Lets through a reply's text, or its reasoning, without the whitespace that belongs to the format. */
export class TextWriter {
  hasWritten = false;
  private afterMarker = false;
  private whitespace = "";
  /** Its end is kept apart, since to read any part of a string that has grown copies all of it. */
  private unseen = "";

  /** Whitespace that is dropped if a marker follows it, and sent if more text does. */
  get held(): string {
    return this.whitespace;
  }

  set held(whitespace: string) {
    this.whitespace = whitespace;
    this.unseen = whitespace;
  }

  /** The end of `held`: what is new since the last call, and up to `overlap` characters before that. */
  takeHeldEnd(overlap: number): string {
    const { unseen } = this;
    if (unseen.length > overlap) this.unseen = unseen.slice(-overlap);
    return unseen;
  }

  /** A marker has been passed. `join` is what parts the text after it from earlier text. */
  cross(join?: string): void {
    this.afterMarker = true;
    if (!this.hasWritten) this.held = "";
    else if (join !== undefined) this.held = join;
  }

  write(scanned: string, isVerbatim = false): string {
    const piece = unbroken(scanned);
    const fresh = this.afterMarker && !isVerbatim ? piece.replace(/^\n+/, "") : piece;
    if (fresh) this.afterMarker = false;
    const visible = isVerbatim ? fresh : fresh.trimEnd();
    if (!visible) {
      this.whitespace += fresh;
      this.unseen += fresh;
      return "";
    }
    const text = this.held + visible;
    this.held = fresh.slice(visible.length);
    this.hasWritten = true;
    return text;
  }

  /** Ends a field. Of the whitespace before its closer, only newlines are the format's own. */
  close(): string {
    const { held } = this;
    this.held = "";
    return this.afterMarker ? "" : held.slice(0, held.split("").findLastIndex((char) => char !== "\n") + 1);
  }
}
