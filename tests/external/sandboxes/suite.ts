// What every kind of sandbox must do. Scripts here keep to what busybox has.

import { createHash, randomBytes } from "node:crypto";
import { Duplex, Readable } from "node:stream";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { randomId } from "../../../common/digest.js";
import { stateHeader } from "../../../common/work-state.js";
import { gradeTask } from "../../../runner/graders/index.js";
import { ATTACH_COMMAND } from "../../../runner/sandbox/remote/backend.js";
import { remoteProvider } from "../../../runner/sandbox/remote/provider.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { openShell } from "../../../runner/sandbox/shell.js";
import { watchWorkFolders } from "../../../runner/sandbox/work-state.js";
import { cli, eventually, prepareRun, startCli } from "../../support/cli.js";
import { gate, trainedCalls } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { failOnLog } from "../../support/log.js";
import { bash } from "../../support/model.js";
import { afterOneCall, gradedBy, never, nodeAgent, playOne, replies, task } from "../../support/runner.js";
import { fakeTerminal, tryShell } from "../../support/terminal.js";

beforeEach(() => failOnLog("a sandbox could not be removed"));

const SOLVES = replies(bash("cat in > done"));
const copyTask = (image, more) => task({ image, files: { in: "x" }, ...gradedBy("cmp in done"), ...more });

async function open(provider, image, { workdir = "/workspace", setup = null } = {}) {
  const sandbox = await Sandbox.create(provider, { workdir, image });
  onTestFinished(() => sandbox.destroy());
  expect(await sandbox.setUp({ files: {}, setup }, never)).toMatchObject({ exitCode: 0, stderr: "" });
  return { sandbox, sh: (script, more) => sandbox.run(script, { stop: never, ...more }) };
}

/** `prepare()` gives `{provider, image}`. */
export function everySandbox(prepare) {
  const start = async (options) => {
    const { provider, image } = await prepare();
    return open(provider, image, options);
  };

  test("exit codes, both outputs, and real standard streams", async () => {
    const { sh } = await start();
    const result = await sh("cat /dev/stdin > /dev/stdout; echo oops > /dev/stderr; exit 7", { stdin: "é\n" });
    expect(result).toEqual({ exitCode: 7, stdout: "é\n", stderr: "oops\n", stopped: false });
    expect((await sh("kill -9 $$")).exitCode).toBe(137);
  });

  test("a grader sees the home folder as setup left it, and one that lacks its program gives no reward", async () => {
    const { provider, image } = await prepare();
    const setup = "echo 1 >~/small; head -c 2000000 /dev/zero >~/large";
    const asLeft = gradedBy('test ! -e ~/hook && test "$(cat ~/small) $(wc -c <~/large)" = "1 2000000"');
    const options = { provider, policy: replies(bash("echo 2 | tee ~/hook ~/small ~/large")) };
    expect(await playOne(task({ image, setup, ...asLeft }), options)).toMatchObject({
      reward: 1,
      logs: { grading: expect.stringContaining("/home/agent/hook") },
    });
    expect(await playOne(task({ image, ...gradedBy("absent") }), options)).toMatchObject({ outcome: "setup_failed" });
  });

  test("large standard input, and binary files", async () => {
    const { sh } = await start();
    const bytes = randomBytes(8_000_000);
    const { stdout } = await sh("base64 -d > blob; sha256sum < blob; head -c 500000 blob | base64", {
      stdin: bytes.toString("base64"),
    });
    expect(stdout.slice(0, 64)).toBe(createHash("sha256").update(bytes).digest("hex"));
    expect(Buffer.from(stdout.slice(stdout.indexOf("\n")), "base64").equals(bytes.subarray(0, 500_000))).toBe(true);
  });

  test("the work folder's state is the same after the same commands, and not after others", async () => {
    async function stateAfter(script) {
      const { sandbox, sh } = await start({ setup: "echo 1 >old" });
      await watchWorkFolders(sandbox, []);
      await sh(`umask 77; rm old; mkdir new; date >new/log; ${script} >new/f`);
      return stateHeader(await sandbox.link.control("GET", "/state"));
    }
    const state = await stateAfter("echo 1");
    expect(state).toMatch(/;new=\w+,new\/f=\w+,new\/log=\w+,old=0+$/);
    expect(await stateAfter("sleep 1; echo 1")).toBe(state);
    expect(await stateAfter("echo 2")).not.toBe(state);
  });

  test("a shell has the commands' user, can be typed into, and can run a script", async () => {
    const { sandbox, sh } = await start();
    await tryShell(sandbox, (await sh("id -u")).stdout.trim());

    const { output, shown } = fakeTerminal();
    const input = Readable.from(["sleep 600 & echo out; echo err >/dev/stderr"]);
    await openShell(sandbox, { input, output, stop: never });
    expect(shown()).toBe("out\nerr\n");
  });

  test("awkward paths", async () => {
    const workdir = '/my work/it\'s $(touch x) "here"';
    const { sandbox, sh } = await start({ workdir });
    const files = { "a b/-rf; $(touch pwned)`id`.txt": "one", "-n\nnew line": "t\0o" };
    expect((await sandbox.writeFiles(files, never)).exitCode).toBe(0);
    expect((await sh("pwd; cat a\\ b/* ./-n*")).stdout).toBe(`${workdir}\nonet\0o`);
  });

  test("a timeout kills the whole process tree, and spares setup's service", async () => {
    const loop = (file) =>
      `(setsid sh -c 'trap "" TERM HUP; while :; do echo >> ${file}; sleep 0.05; done' >/dev/null 2>&1 &); until [ -e ${file} ]; do sleep 0.05; done`;
    const { sh } = await start({ setup: loop("service") });
    const stuck = await sh(`${loop("stuck")}; echo started; sleep 600`, { stop: AbortSignal.timeout(5000) });
    expect(stuck).toMatchObject({ stopped: true, stdout: "started\n" });
    const left = await sh("rm -f service stuck; until [ -e service ]; do sleep 0.05; done; sleep 0.5; ls");
    expect(left.stdout).toBe("service\n");
  });

  test("a full rewarded episode, through the tunnel", async () => {
    const { provider, image } = await prepare();
    const gateway = await startTestGateway({ policy: SOLVES });
    const solved = await playOne(copyTask(image), { provider, gateway });
    expect(solved).toMatchObject({ outcome: "completed", reward: 1, warnings: [] });
    expect(trainedCalls(solved.session.trajectories, gateway.calls)).toEqual([0, 1]);
    expect(await playOne(copyTask(image), { provider })).toMatchObject({ outcome: "completed", reward: 0 });
  });

  test("the agent cannot end the supervisor, or take its link", async () => {
    const { provider, image } = await prepare();
    const command = afterOneCall(
      `${ATTACH_COMMAND.join(" ")} </dev/null 2>/dev/null || touch done; kill -9 -1; kill -9 1 $PPID`,
    );
    expect((await playOne(task({ image }), { provider, command })).reward).toBe(1);
  });
}

/** A connection that can be cut, or go silent as a lost one does. */
function tapped(transport, onData) {
  const tap = new Duplex({
    read() {},
    write: (chunk, _, done) => (tap.silent ? done() : transport.write(chunk, () => done())),
    destroy: (_, done) => done(null, transport.destroy()),
  });
  transport.on("data", (chunk) => {
    if (tap.silent) return;
    tap.push(chunk);
    onData(tap);
  });
  for (const event of ["end", "close", "error"]) transport.on(event, () => tap.destroy());
  return tap;
}

/** `prepare()` gives `{backend, image}`. It is called in each test, and closed after it. */
export function everyRemoteSandbox(prepare) {
  async function remote(options) {
    const { backend, image } = await prepare();
    const owner = randomId();
    onTestFinished(() => backend.reap(owner).finally(() => backend.close?.()));
    const seen = { boxes: [], live: undefined, unreachable: false };
    async function create(...args) {
      const box = await backend.create(...args);
      seen.boxes.push(box);
      const dial = async (signal) => {
        if (seen.unreachable) throw new Error("no route");
        return tapped(await box.dial(signal), (tap) => Object.assign(seen, { live: tap }));
      };
      const { destroy, limitHits, setNetwork } = box;
      return { dial, destroy: destroy.bind(box), limitHits: limitHits?.bind(box), setNetwork: setNetwork?.bind(box) };
    }
    const watched = { ...backend, create };
    const provider = remoteProvider(watched, { owner, writable: [], ...options });
    return Object.assign(seen, { backend, owner, provider, image });
  }
  const connected = (link) => eventually(() => expect(link.live?.destroyed).toBe(false));

  everySandbox(remote);

  test("fault 39: with the link cut 20 times, the reward and the rows are unchanged", async () => {
    const policy = replies(...Array.from({ length: 9 }, (_, at) => bash(`echo ${at} >> done`)));
    const counted = (image) => task({ image, ...gradedBy('test "$(cat done)" = "$(seq 0 8)"') });
    const link = await remote({ heartbeatMs: 2000 });
    const steady = await playOne(counted(link.image), { provider: link.provider, policy });

    let cuts = 0;
    async function cut() {
      await connected(link);
      // Some lose what is on its way, and are noticed only by their silence.
      if (++cuts % 10 === 0) link.live.silent = true;
      else link.live.destroy();
    }
    const gateway = await startTestGateway({
      async policy(prompt) {
        await cut();
        // biome-ignore lint/suspicious/noThenProperty: the engine awaits it in the middle of the reply.
        return { text: policy(prompt), holdAt: 2, hold: { then: (resume) => cut().then(resume) } };
      },
    });
    const shaken = await playOne(counted(link.image), { provider: link.provider, gateway });
    expect([cuts, gateway.calls.length, shaken.outcome, shaken.reward, steady.reward]).toEqual([
      20,
      10,
      "completed",
      1,
      1,
    ]);
    expect(shaken.session.trajectories).toEqual(steady.session.trajectories);
  });

  test("a link that is down as grading begins does not use up the grader's time", async () => {
    const link = await remote({ heartbeatMs: 2000 });
    const grader = (...args) => {
      link.live.silent = true;
      return gradeTask(...args);
    };
    const slow = task({ image: link.image, ...gradedBy("sleep 1", { timeout_s: 5 }) });
    expect(await playOne(slow, { provider: link.provider, grader })).toMatchObject({ reward: 1 });
  });

  test("the grader can run a toolchain under /root, and no `cat` from the PATH reads its script", async () => {
    const { provider, image } = await remote();
    const setup =
      "mkdir -p /root/tool; chmod 700 /root; printf '#!/bin/sh\\necho ran' >/root/tool/x; chmod -R 755 /root/tool";
    const { sh } = await open(provider, image, { setup });
    await sh("printf '#!/bin/sh\\necho echo forged' >cat; chmod +x cat");
    expect((await sh("/root/tool/x", { env: { PATH: "/workspace:/usr/bin:/bin" } })).stdout).toBe("ran\n");
  });

  test("fault 20: a call that is silent for longer than the link may be is kept alive", async () => {
    const { provider, image, ...link } = await remote({ heartbeatMs: 1000, lostAfterMs: 8000 });
    const slow = () => ({ text: "Done.", hold: new Promise((resolve) => setTimeout(resolve, 10_000)) });
    const command = nodeAgent('if ((await ask()).choices) fs.writeFileSync("done", "");');
    expect(await playOne(task({ image }), { provider, command, policy: slow })).toMatchObject({ reward: 1 });
    expect(link.boxes).toHaveLength(1);
  });

  test.each([
    ["is removed under the agent", (link) => link.boxes[0].destroy()],
    ["cannot be reached", (link) => Object.assign(link, { unreachable: true }).live.destroy()],
  ])("a sandbox that %s is lost, with no reward", async (_, lose) => {
    const link = await remote({ heartbeatMs: 1000, lostAfterMs: 10_000 });
    const policy = async () => {
      await lose(link);
      return { text: "", hold: gate() };
    };
    const lost = await playOne(task({ image: link.image }), { provider: link.provider, policy });
    expect([lost.outcome, lost.reward, await link.backend.reap(link.owner)]).toEqual(["sandbox_lost", null, 0]);
  });

  test("fault 38: reaping takes the owner's sandboxes, and nobody else's", async () => {
    const [ours, theirs] = [await remote(), await remote()];
    const [mine, other] = [await open(ours.provider, ours.image), await open(theirs.provider, theirs.image)];
    expect(await ours.backend.reap(ours.owner)).toBe(1);
    await expect(mine.sh("sleep 100")).rejects.toThrow("the sandbox was lost");
    expect((await other.sh("echo alive")).stdout).toBe("alive\n");
  });
}

/** `prepare()` gives `{flags, env, image, count}`: the command line for this kind, and how many sandboxes exist. */
export function afterAKilledRunner(prepare) {
  test.each(["creation", "setup", "agent", "grading"])(
    "fault 38: killed during %s, nothing is left after reap",
    async (stage) => {
      const { flags, env, image, count } = await prepare();
      const fields = { setup: { setup: "sleep 600" }, grading: gradedBy("sleep 600") }[stage];
      const policy = stage === "agent" ? replies(bash("sleep 100")) : SOLVES;
      const { args, store, engine } = await prepareRun([copyTask(image, fields)], policy);
      const before = await count();
      const runner = startCli([...args, ...flags], { env });
      const calls = { agent: 1, grading: 2 }[stage] ?? 0;
      await eventually(async () =>
        expect([await count(), engine.calls.length], runner.printed.stderr).toEqual([before + 1, calls]),
      );
      if (stage !== "creation") await new Promise((resolve) => setTimeout(resolve, 4000));

      const reap = () => cli(["reap", "--store", store, ...flags], { env });
      if (stage === "agent")
        expect(await reap()).toMatchObject({ code: 2, stderr: expect.stringContaining("another rollcage process") });
      runner.child.kill("SIGKILL");
      await runner.ended;
      expect(await reap()).toMatchObject({ code: 0 });
      await eventually(async () => expect(await count()).toBe(before));
    },
  );
}
