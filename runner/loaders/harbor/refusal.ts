/** Why a task folder cannot be run faithfully. `file` is relative to the folder. */
export class Refusal extends Error {
  constructor(
    readonly file: string,
    readonly line: number | null,
    message: string,
  ) {
    super(message);
  }
}
