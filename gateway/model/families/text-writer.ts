import { unbroken } from "./scanner.js";

/** Lets through a reply's text, or its reasoning, without the whitespace that belongs to the format. */
export class TextWriter {
  /** Whitespace that is dropped if a marker follows it, and sent if more text does. */
  held = "";
  hasWritten = false;
  private afterMarker = false;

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
      this.held += fresh;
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
