import type { Sandbox } from "@e2b/code-interpreter";

/** What E2B's largest plan allows. */
const LONGEST_MS = 24 * 3_600_000;

/** The longest that the account's plan lets a sandbox live. The API tells it only by shortening a longer timeout. */
export async function planLifetimeS(sandbox: Sandbox, leaseMs: number): Promise<number | undefined> {
  try {
    await sandbox.setTimeout(LONGEST_MS);
    const { startedAt, endAt } = await sandbox.getInfo();
    const lifetimeMs = endAt.getTime() - startedAt.getTime();
    return lifetimeMs > 0 && lifetimeMs <= LONGEST_MS ? lifetimeMs / 1000 : undefined;
  } catch {
    // A compatible service may refuse so long a timeout.
    return undefined;
  } finally {
    await sandbox.setTimeout(leaseMs);
  }
}
