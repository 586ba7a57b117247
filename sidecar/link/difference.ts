// A request's body as a difference from an earlier one, its base. It is written `BASE:STEP,STEP`, and comes with the new
// bytes. The step `FROM+LENGTH` takes so many bytes from the base, and `LENGTH` takes the next of the new ones.
import { Rope } from "./rope.js";

export const MAX_STEPS = 128;
const FORM = /^([\w-]{1,64}):((?:(?:\d{1,9}\+)?\d{1,9}(?:,|$))+)$/;
const MAX_TEXT_LENGTH = 65 + 20 * MAX_STEPS;

/** An agent can have several conversations under way. */
const MAX_BODIES = 8;
/** The latest is kept whatever its size. */
const MAX_KEPT_BYTES = 32 * 2 ** 20;
/** A shorter body is not worth keeping, nor a base of which a later body has all but this much. */
const LEAST_BYTES = 1024;
/** What an agent rewrites in each call, such as a trailer of ids, can be larger. */
const STALE_SHARE = 1 / 16;

export interface Step {
  /** Unset for new bytes. */
  readonly from: number | undefined;
  readonly length: number;
}

export interface Difference {
  readonly base: string;
  readonly steps: readonly Step[];
}

export const writeDifference = ({ base, steps }: Difference): string =>
  `${base}:${steps.map(({ from, length }) => (from === undefined ? length : `${from}+${length}`)).join()}`;

export function readDifference(text: string): Difference | undefined {
  const [, base, list] = (text.length <= MAX_TEXT_LENGTH && FORM.exec(text)) || [];
  const steps = list?.split(",").map((step): Step => {
    const plus = step.indexOf("+");
    return { from: plus < 0 ? undefined : Number(step.slice(0, plus)), length: Number(step.slice(plus + 1)) };
  });
  return base && steps && steps.length <= MAX_STEPS ? { base, steps } : undefined;
}

export const lengthAfter = ({ steps }: Difference): number => steps.reduce((sum, { length }) => sum + length, 0);

/** The latest bodies, by their ids. Each end of a link has its own, and both keep the same ones by the same rules. */
export class Bodies {
  private readonly bodies = new Map<string, Rope>();

  /** The oldest first. */
  get all(): ReadonlyMap<string, Rope> {
    return this.bodies;
  }

  get heldBytes(): number {
    let bytes = 0;
    for (const { heldBytes } of this.bodies.values()) bytes += heldBytes;
    return bytes;
  }

  /**
   * Gives nothing unless the base is here, and the steps fit both it and the new bytes. Whatever the steps say, the
   * result is made of bytes that their sender has sent. The caller must first bound its length.
   */
  apply({ base: id, steps }: Difference, added: Buffer): Rope | undefined {
    const base = this.bodies.get(id);
    if (!base) return undefined;
    const parts: Buffer[][] = [];
    let taken = 0;
    for (const { from, length } of steps) {
      if (length === 0 || (from ?? taken) + length > (from === undefined ? added : base).length) return undefined;
      parts.push(from === undefined ? [added.subarray(taken, taken + length)] : base.slice(from, from + length));
      if (from === undefined) taken += length;
    }
    return taken === added.length ? new Rope(([] as Buffer[]).concat(...parts), base, taken) : undefined;
  }

  /** `difference` is the one that it came as, if any. */
  keep(id: string, body: Rope, difference?: Difference): void {
    if (body.length < LEAST_BYTES) return;
    const base = difference && this.bodies.get(difference.base);
    if (base) {
      const copied = difference.steps.reduce((sum, { from, length }) => sum + (from === undefined ? 0 : length), 0);
      if (base.length - copied <= Math.max(LEAST_BYTES, base.length * STALE_SHARE)) this.bodies.delete(difference.base);
    }
    this.bodies.delete(id);
    this.bodies.set(id, body);
    for (const oldest of this.bodies.keys()) {
      if (oldest === id || (this.bodies.size <= MAX_BODIES && this.heldBytes <= MAX_KEPT_BYTES)) break;
      this.bodies.delete(oldest);
    }
  }
}
