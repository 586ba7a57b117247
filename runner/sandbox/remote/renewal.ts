/** Keeps a service's own expiry from coming, until the returned function is called. Two failures in a row do no harm. */
export function keepRenewing(leaseMs: number, renew: (deadline: AbortSignal) => Promise<unknown>): () => void {
  const everyMs = Math.ceil(leaseMs / 4);
  // If it does expire, the link says so.
  const timer = setInterval(() => renew(AbortSignal.timeout(everyMs)).catch(() => undefined), everyMs).unref();
  return () => clearInterval(timer);
}
