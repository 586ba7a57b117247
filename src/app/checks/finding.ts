/** `failed` means that a run would give wrong or useless data. */
export type Level = "ok" | "note" | "warning" | "failed";

export interface Finding {
  readonly check: string;
  readonly level: Level;
  readonly text: string;
}

export const findingsOf =
  (check: string) =>
  (level: Level, text: string): Finding => ({ check, level, text });
