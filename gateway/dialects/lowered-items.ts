// What a history's items were lowered to in a conversation's last call, so that the next lowers only its new ones.
import type { Message, Warning } from "../turn/types.js";

/** How things stood after an item that left nothing to later ones but its messages and warnings. */
interface Checkpoint {
  readonly items: number;
  readonly messages: number;
  /** A later item can have joined it. */
  readonly last: Message;
}

export class LoweredItems {
  private items: readonly unknown[] = [];
  private messages: readonly Message[] = [];
  /** How many messages stood before the history's. */
  private start = 0;
  private readonly checkpoints: Checkpoint[] = [];
  /** Each with the first item that gave it. */
  private readonly warnings = new Map<string, { readonly at: number; readonly warning: Warning }>();

  /** Adds the messages of the items that it has met, and gives how many those are. It goes on reading `messages`. */
  resume(items: readonly unknown[], messages: Message[], warn: (warning: Warning) => void): number {
    const { checkpoints, start } = this;
    let same = 0;
    if (start === messages.length) while (same < items.length && items[same] === this.items[same]) same++;
    while ((checkpoints.at(-1)?.items ?? 0) > same) checkpoints.pop();
    const { items: done = 0, messages: length = start, last } = checkpoints.at(-1) ?? {};
    this.start = messages.length;
    if (last) {
      for (let at = start; at < length - 1; at++) messages.push(this.messages[at] as Message);
      messages.push(last);
    }
    this.items = items;
    this.messages = messages;
    for (const [key, { at, warning }] of this.warnings) {
      if (at < done) warn(warning);
      else this.warnings.delete(key);
    }
    return done;
  }

  noteWarning(key: string, at: number, warning: Warning): void {
    if (!this.warnings.has(key)) this.warnings.set(key, { at, warning });
  }

  checkpoint(items: number): void {
    const { length } = this.messages;
    if (length > this.start)
      this.checkpoints.push({ items, messages: length, last: this.messages[length - 1] as Message });
  }
}
