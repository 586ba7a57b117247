import { spawn } from "node:child_process";
import { once } from "node:events";
import { type FileHandle, open, stat } from "node:fs/promises";

const BUSY = 75;

/** `flock` on a folder. The kernel drops it when we die, and it holds across PID namespaces. */
export class FolderLock {
  private constructor(
    private readonly path: string,
    private readonly handle: FileHandle,
  ) {}

  /** Takes no lock yet. Gives null if the folder has gone. */
  static async open(path: string): Promise<FolderLock | null> {
    try {
      return new FolderLock(path, await open(path, "r"));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return null;
      throw error;
    }
  }

  /** False if it stayed busy, or if the folder was removed meanwhile. It replaces the lock that we held. */
  async take(mode: "shared" | "exclusive", waitS = 0): Promise<boolean> {
    // Node has no flock. The lock belongs to the descriptor, so it outlives the program that takes it.
    const child = spawn("flock", [`--${mode}`, "--wait", String(waitS), "--conflict-exit-code", String(BUSY), "0"], {
      stdio: [this.handle.fd, "ignore", "ignore"],
      detached: true,
    });
    const [code] = await once(child, "exit");
    if (code === BUSY) return false;
    if (code !== 0) throw new Error(`${this.path} could not be locked: flock exited with ${code}`);
    const [held, named] = await Promise.all([this.handle.stat(), stat(this.path).catch(() => null)]);
    return held.ino === named?.ino;
  }

  /** Safe to repeat. */
  release(): Promise<void> {
    return this.handle.close();
  }
}
