// What grading has shown of a module, as plain data. A reward can depend on it, so a service's runners share it.
import { z } from "zod";

export const lessonSchema = z.object({
  module: z.string().nullable(),
  lowest: z.number().describe("The lowest of 0 and its rewards"),
  reply: z.string().nullable().describe("One that it copes with"),
});
export type Lesson = z.output<typeof lessonSchema>;

export class Lessons {
  private readonly known = new Map<Lesson["module"], Lesson>();

  get all(): Lesson[] {
    return [...this.known.values()];
  }

  /** Gives those that were news. */
  add(lessons: readonly Lesson[]): Lesson[] {
    return lessons.flatMap(({ module, lowest, reply }) => {
      const old = this.known.get(module) ?? { lowest: 0, reply: null };
      const merged = { module, lowest: Math.min(lowest, old.lowest), reply: old.reply ?? reply };
      this.known.set(module, merged);
      return merged.lowest === old.lowest && merged.reply === old.reply ? [] : [merged];
    });
  }
}
