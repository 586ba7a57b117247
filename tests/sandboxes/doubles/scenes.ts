// What the tests of E2B and of AKernel both do.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { remoteProvider } from "../../../runner/sandbox/remote/provider.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { eventually } from "../../support/cli.js";
import { afterOneCall, gradedBy, never, playOne, task } from "../../support/runner.js";

export const MAX_PROCESSES = 128;

export const providerOn = (backend, options) =>
  remoteProvider(backend, { owner: "o", writable: [], firstRetryMs: 1, alarm: expect.fail, ...options });

export async function openOn(provider, image = null) {
  const sandbox = await Sandbox.create(provider, { workdir: "/workspace", image });
  onTestFinished(() => sandbox.destroy());
  return { sandbox, sh: (script, more) => sandbox.run(script, { stop: never, cwd: "/", ...more }) };
}

/** `prepare()` gives `{service, backend}`, where the service is a double. */
export function everyCloudSandbox(prepare) {
  test("fault 38: the service's expiry is set at creation, and put off while the sandbox is in use", async () => {
    const { service, backend } = await prepare();
    const provider = providerOn(backend, { leaseMs: 8000, heartbeatMs: 500 });
    const { sh } = await openOn(provider);
    await sleep(9000);
    expect((await sh("echo alive")).stdout).toBe("alive\n");
    expect(service.sandboxes[0].guest.lifetimes.slice(0, 4)).toEqual([8000, 8000, 8000, 8000]);
  });

  test("a sandbox whose creation got no reply is removed, and made again", async () => {
    const { service, backend } = await prepare();
    service.mishaps.push((response, make) => make().then(() => response.destroy()));
    await openOn(providerOn(backend));
    expect(service.sandboxes.map(({ guest }) => guest.isAlive())).toEqual([false, true]);
  });

  test("a creation that is cancelled leaves nothing", async () => {
    const { service, backend } = await prepare();
    const cancel = new AbortController();
    const starting = providerOn(backend).start({ workdir: "/workspace", image: null }, cancel.signal);
    await eventually(() => expect(service.sandboxes).toHaveLength(1));
    cancel.abort();
    await expect(starting).rejects.toThrow(/abort|cancel/i);
    expect(service.living()).toEqual([]);
  });

  test("a sandbox whose supervisor has died is lost at once", async () => {
    const { backend } = await prepare();
    const { sh } = await openOn(providerOn(backend));
    await expect(sh("kill -9 $PPID", { isSetup: true })).rejects.toThrow("its supervisor has ended");
  });

  test("an agent that starts too many processes is stopped at the limit, and graded", async () => {
    const { backend } = await prepare();
    const command = afterOneCall("for n in $(seq 1000); do sleep 60 & echo $n > started; done");
    const graded = task(gradedBy(`test $(cat started) -gt 100 -a $(cat started) -lt ${MAX_PROCESSES}`));
    expect(await playOne(graded, { provider: providerOn(backend), command })).toMatchObject({ reward: 1 });
  });
}
