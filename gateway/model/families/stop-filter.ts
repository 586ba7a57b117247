/** Ends a reply's text at the first of the agent's stop sequences, and holds back what could be the start of one. */
export class StopFilter {
  /** The sequence that was met. Nothing passes after it. */
  matched: string | null = null;
  readonly longest: number;
  private held = "";

  constructor(private readonly sequences: readonly string[]) {
    this.longest = Math.max(0, ...sequences.map(({ length }) => length));
  }

  get hasSequences(): boolean {
    return this.sequences.length > 0;
  }

  isIn(text: string): boolean {
    return this.sequences.some((sequence) => text.includes(sequence));
  }

  /** Gives the text that can be passed on. `ahead` is sampled text that follows, and that will be pushed later. */
  push(piece: string, ahead = ""): string {
    if (!this.hasSequences) return piece;
    if (this.matched !== null) return "";
    const text = this.held + piece;
    const seen = text + ahead;
    const endOf = (sequence: string): number => seen.indexOf(sequence) + sequence.length;
    const [first] = this.sequences.filter((sequence) => seen.includes(sequence)).sort((a, b) => endOf(a) - endOf(b));
    if (first !== undefined) {
      this.matched = first;
      this.held = "";
      return seen.slice(0, seen.indexOf(first));
    }
    let safe = Math.max(0, text.length - this.longest);
    while (safe < text.length && !this.sequences.some((sequence) => sequence.startsWith(text.slice(safe)))) safe++;
    this.held = text.slice(safe);
    return text.slice(0, safe);
  }

  flush(): string {
    const { held } = this;
    this.held = "";
    return held;
  }
}
