// What the tests of E2B and of AKernel both do.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { WEBSOCKET_PORT } from "../../../../runner/sandbox/remote/backend.js";
import { remoteProvider } from "../../../../runner/sandbox/remote/provider.js";
import { Sandbox } from "../../../../runner/sandbox/sandbox.js";
import { eventually } from "../../../support/cli.js";
import { afterOneCall, gradedBy, never, nodeAgent, playOne, task } from "../../../support/runner.js";
import { afterASurvivedLimit, fillMemory } from "../blame.js";
import { CAN_LIMIT_MEMORY } from "./memory.js";

export const MAX_PROCESSES = 128;

export const providerOn = (backend, options) =>
  remoteProvider(backend, { owner: "o", writable: [], firstRetryMs: 1, ...options });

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
    // E2B is asked once for longer, to learn its plan's limit.
    const [first, , ...later] = service.sandboxes[0].guest.lifetimes;
    expect([first, ...later.slice(0, 3)]).toEqual([8000, 8000, 8000, 8000]);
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

  test("an agent that fills its disk, so that no grader can start, scores 0", async () => {
    const { backend } = await prepare();
    const cramped = task({
      setup: "mount -o remount,size=64m /",
      ...gradedBy("false", { files: { large: "x".repeat(2 ** 20) } }),
    });
    const command = afterOneCall("cat /dev/zero > fill");
    expect(await playOne(cramped, { provider: providerOn(backend), command })).toMatchObject({
      reward: 0,
      detail: "the agent exhausted its disk",
    });
  });

  test("an agent cannot use up the supervisor's descriptors through its port", async () => {
    const { backend } = await prepare();
    const limited = task({ setup: "prlimit --pid $PPID --nofile=400:" });
    // The second call needs a descriptor too.
    const command = nodeAgent(`await (await call([{ role: "user", content: "hi" }])).text();
      const { connect } = await import("node:net");
      for (let i = 0; i < 600; i++) await new Promise((next) => connect(${WEBSOCKET_PORT}, "127.0.0.1").on("connect", next).on("error", next));
      await Promise.all([ask("a"), ask("b"), ask("c")]);
      fs.writeFileSync("done", "");
      process.exit(0);`);
    expect(await playOne(limited, { provider: providerOn(backend), command })).toMatchObject({ reward: 1 });
  });

  test("an agent that starts too many processes is stopped at the limit, and graded", async () => {
    const { backend } = await prepare();
    const command = afterOneCall("for n in $(seq 1000); do sleep 60 & echo $n > started; done");
    const graded = task(gradedBy(`test $(cat started) -gt 100 -a $(cat started) -lt ${MAX_PROCESSES}`));
    expect(await playOne(graded, { provider: providerOn(backend), command })).toMatchObject({ reward: 1 });
  });
}

/** `prepare()` gives `{service, backend}` with sandboxes of `MEMORY_MB`. Under gVisor none `survives` that limit. */
export function outOfMemory(prepare, { survives }) {
  describe.skipIf(!CAN_LIMIT_MEMORY)("out of memory (it needs a cgroup)", () => {
    test.each([
      ["hogs memory", "exec tail /dev/zero"],
      ["has the supervisor killed for memory", fillMemory("/tmp")],
    ])("an agent that %s scores 0", async (_, script) => {
      const provider = providerOn((await prepare()).backend);
      expect(await playOne(task(), { provider, command: afterOneCall(`touch done; ${script}`) })).toMatchObject({
        reward: 0,
        detail: "the agent exhausted its memory",
      });
    });

    async function losable() {
      const { service, backend } = await prepare();
      return { provider: providerOn(backend), image: null, lose: () => service.sandboxes[0].guest.destroy() };
    }
    if (survives) afterASurvivedLimit(losable, ["memory"]);
  });
}
