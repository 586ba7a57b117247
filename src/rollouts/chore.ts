/** Work for the event loop's next turn. It is done once, however often it was asked for by then. */
export class Chore {
  private due: NodeJS.Immediate | undefined;
  private isClosed = false;

  constructor(
    private readonly work: () => void,
    private readonly onError: (error: unknown) => void,
  ) {}

  soon(): void {
    if (this.due || this.isClosed) return;
    this.due = setImmediate(() => {
      this.due = undefined;
      try {
        this.work();
      } catch (error) {
        this.onError(error);
      }
    });
  }

  close(): void {
    this.isClosed = true;
    clearImmediate(this.due);
  }
}
