import { messageOf } from "./errors.js";
import { log } from "./log.js";

interface Closable {
  close(): void | Promise<void>;
}

/** Closes what a command has opened, last first, however the command ends. */
export class Cleanup {
  private readonly owned: Closable[] = [];

  own<T extends Closable>(resource: T): T {
    this.owned.push(resource);
    return resource;
  }

  /** One failure does not stop the rest, nor hide the command's own error. */
  async close(onError = (error: unknown): void => log.error(`while closing: ${messageOf(error)}`)): Promise<void> {
    for (const resource of this.owned.splice(0).reverse()) {
      try {
        await resource.close();
      } catch (error) {
        onError(error);
      }
    }
  }
}
