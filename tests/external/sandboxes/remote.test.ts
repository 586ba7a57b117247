// The part that all remote kinds share, on the plainest backend: a machine for each sandbox.
import { Duplex } from "node:stream";
import { describe, expect, onTestFinished, test } from "vitest";
import { ATTACH_COMMAND, CreationRefused, RateLimited, SandboxGone } from "../../../runner/sandbox/remote/backend.js";
import { remoteProvider } from "../../../runner/sandbox/remote/provider.js";
import { portableSidecar } from "../../../runner/sandbox/remote/runtime.js";
import { eventually } from "../../support/cli.js";
import { IS_ROOT, startMachine } from "../../support/machine.js";
import { bash } from "../../support/model.js";
import { gradedBy, never, playOne, replies, task } from "../../support/runner.js";
import { everyRemoteSandbox } from "./suite.js";

const owners = new Map();

const backend = {
  async create({ command, owner }) {
    const machine = await startMachine(command, { "/rollcage": await portableSidecar() });
    owners.set(machine, owner);
    async function dial() {
      if (!machine.isAlive()) throw new SandboxGone("its machine has ended");
      const { stdin, stdout } = machine.exec(ATTACH_COMMAND);
      return Duplex.from({ readable: stdout, writable: stdin });
    }
    return { dial, destroy: machine.destroy };
  },
  async reap(owner) {
    const own = [...owners.keys()].filter((machine) => owners.get(machine) === owner && machine.isAlive());
    return (await Promise.all(own.map((machine) => machine.destroy()))).length;
  },
};

const needs = { workdir: "/workspace", image: null };
const options = { owner: "o", writable: [], firstRetryMs: 1 };

describe.skipIf(!IS_ROOT)("on machines (they need root, to have two users)", () => {
  everyRemoteSandbox(async () => ({ backend, image: null }));

  test("a process that the host's lack of memory killed leaves no reward", async () => {
    let hostKills = 0;
    const limitHits = async () => ({ memory: 0, processes: 0, hostKills: hostKills++ });
    const create = async (spec) => ({ ...(await backend.create(spec)), limitHits });
    const provider = remoteProvider({ ...backend, create }, options);
    expect(await playOne(task(), { provider })).toMatchObject({ outcome: "sandbox_lost", reward: null });
  });

  test("NODE_OPTIONS reaches the task's programs, and not the sidecar's Node", async () => {
    const create = (spec) => backend.create({ ...spec, command: ["env", "NODE_OPTIONS=--unknown", ...spec.command] });
    const policy = replies(bash("echo $NODE_OPTIONS > done"));
    const checked = task(gradedBy('test "$(cat done) $NODE_OPTIONS" = "--unknown --unknown"'));
    const provider = remoteProvider({ ...backend, create }, options);
    expect(await playOne(checked, { provider, policy })).toMatchObject({ reward: 1 });
  });

  test("fault 38: a sandbox whose runner has gone ends with its lease", async () => {
    const { link, destroy } = await remoteProvider(backend, { ...options, heartbeatMs: 100, leaseMs: 3000 }).start(
      needs,
      never,
    );
    onTestFinished(destroy);
    await new Promise((resolve) => link.once("up", resolve));
    link.destroy();
    await eventually(() => expect([...owners.keys()].at(-1).isAlive()).toBe(false));
  });
});

test.each([
  [new Error("busy"), 5],
  [new RateLimited("slow down", 5), 5],
  [new CreationRefused("no such image"), 1],
])("creation that fails with %s is tried %i times, under new names", async (error, tries) => {
  const names = new Set();
  const create = ({ name }) => names.add(name) && Promise.reject(error);
  await expect(remoteProvider({ ...backend, create }, options).start(needs, never)).rejects.toBe(error);
  expect(names.size).toBe(tries);
});
