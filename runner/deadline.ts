/**
 * Runs work with a signal that fires on `cancel` or after the time. Node 20 can garbage-collect an
 * `AbortSignal.timeout` that only `AbortSignal.any` refers to, and it then never fires.
 */
export async function withDeadline<T>(
  seconds: number,
  cancel: AbortSignal,
  work: (stop: AbortSignal) => Promise<T>,
): Promise<T> {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), seconds * 1000);
  try {
    return await work(AbortSignal.any([deadline.signal, cancel]));
  } finally {
    clearTimeout(timer);
  }
}
