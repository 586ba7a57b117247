// What a kind with `givesWholeMachine` must do. Scripts here keep to what busybox has.
import { hash } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { stateHeader } from "../../../common/work-state.js";
import { KEEPERS_NODE } from "../../../runner/sandbox/machine.js";
import { ATTACH_COMMAND } from "../../../runner/sandbox/remote/backend.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { watchWorkFolders } from "../../../runner/sandbox/work-state.js";
import { IMAGES_USER } from "../../../runner/task/task.js";
import { bash } from "../../support/model.js";
import { afterOneCall, never, playOne, replies, task } from "../../support/runner.js";
import { tryShell } from "../../support/terminal.js";

/** Gives 1 if every line of `checks` succeeds. */
const tests = (checks, files = {}) => ({
  grader: {
    kind: "reward_file",
    command: "/tests/test.sh 2>&1",
    files: {
      "test.sh": `#!/bin/sh\nsh -ex /tests/checks && echo 1 >/logs/verifier/reward.txt || echo 0 >/logs/verifier/reward.txt`,
      checks,
      ...files,
    },
  },
});
const ADD_USERS = `echo dev:x:1234:1234::/home/dev:/bin/sh >>/etc/passwd; echo judge:x:1235:1235::/:/bin/sh >>/etc/passwd
printf 'dev:x:1234:\\nstaff2:x:2345:dev\\n' >>/etc/group`;
/** Waits until a process that the agent left has been once round its loop, from the start. */
const AFTER_TRIES = "for _ in 1 2; do rm -f /tried; until [ -e /tried ]; do sleep 0.1; done; done";
const inBackground = (script) => `cat >/tmp/left.sh <<'END'\n${script}\nEND\nsetsid sh /tmp/left.sh >/dev/null 2>&1 &`;

/** `prepare()` gives `{provider, image}`, with an image that has busybox's programs. `hasOneId` skips what needs more. */
export function wholeMachineSuite(prepare, { hasOneId = false } = {}) {
  async function play(script, checks, fields, options) {
    const { provider, image } = await prepare();
    const each = task({ image, user: "root", ...tests(checks), ...fields });
    return playOne(each, { provider, ...(script !== null && { command: afterOneCall(script) }), ...options });
  }
  async function expectReward(reward, ...args) {
    const result = await play(...args);
    expect(result.reward, JSON.stringify([result.detail, result.logs], null, 1)).toBe(reward);
    return result;
  }

  test("whole machine: root writes anywhere, and its server on a low port lives on for the tests", async () => {
    const script = `mkdir -p /srv/www /usr/local/bin && echo hello >/srv/www/index.html && echo "$HOME" >/etc/made
httpd -f -p 80 -h /srv/www >/dev/null 2>&1 & echo $! >/etc/httpd.pid`;
    const checks = `test "$(cat /etc/made)" = /root
until wget -qO- http://127.0.0.1/ | grep hello; do test $((tries += 1)) -lt 50; sleep 0.1; done
grep -q httpd /proc/$(cat /etc/httpd.pid)/cmdline
ls -l /proc/$(cat /etc/httpd.pid)/fd | grep socket
kill $(cat /etc/httpd.pid)`;
    await expectReward(1, null, checks, {}, { policy: replies(bash(script)) });
    await expectReward(0, "true", checks);
  });

  test.skipIf(hasOneId)("whole machine: root can chown and su, and other users have their own rights", async () => {
    const asRoot = "touch /owned && chown dev /owned && su dev -c 'id -u >/owned'";
    await expectReward(1, asRoot, 'test "$(cat /owned)" = 1234', { setup: ADD_USERS });
    const asDev = 'touch /etc/refused; echo "$(id -u) $(id -G) $HOME" >who; touch ~/own /logs/agent/own';
    const checks = `test "$(cat who)" = "1234 1234 2345 /home/dev"; test ! -e /etc/refused; test $(id -u) = 1235
ls /home/dev/own /logs/agent/own`;
    await expectReward(1, asDev, checks, { setup: ADD_USERS, user: "dev", grading_user: "judge" });
    expect(await play("true", "true", { user: "absent" })).toMatchObject({
      reward: null,
      detail: expect.stringContaining("there is no user absent"),
    });
  });

  test("whole machine: the entry point has run before setup, and every stage has the image's variables", async () => {
    const { provider } = await prepare();
    const saying = (script) => {
      const env = { KEPT: "a 'b'", LD_LIBRARY_PATH: "/opt/it's" };
      const imageConfig = { user: "", env, entrypoint: ["sh", "-c", script, "entry"], workdir: "/tmp" };
      return { provider: { start: async (...args) => ({ ...(await provider.start(...args)), imageConfig }) } };
    };
    const note = 'echo "$KEPT $LD_LIBRARY_PATH" >>/noted';
    const fields = { user: IMAGES_USER, entry_point: true, setup: `test "$(cat /started)" = /tmp && ${note}` };
    const checks = `${note}; test $(grep -cx "a 'b' /opt/it's" /noted) = 3`;
    await expectReward(1, note, checks, fields, saying('sleep 1; pwd >/started; exec "$@"'));
    expect(await play("true", "true", fields, saying("exit 3"))).toMatchObject({
      reward: null,
      detail: expect.stringContaining("entry point ended, with status 3"),
    });
  });

  test("whole machine: the work folder's state is read where the agent has that folder", async () => {
    const { provider, image } = await prepare();
    const sandbox = await Sandbox.create(provider, { workdir: "/app", image, user: "root" });
    onTestFinished(() => sandbox.destroy());
    await sandbox.setUp({ setup: "mkdir /moved && cd / && rmdir /app && ln -s /moved /app" }, never);
    await watchWorkFolders(sandbox, []);
    await sandbox.run("echo 1 >f; echo 1 >/elsewhere", { stop: never });
    expect(stateHeader(await sandbox.link.control("GET", "/state"))).toMatch(/;1;1;f=\w+$/);
  });

  test("whole machine: a shell is the agent's user", async () => {
    const { provider, image } = await prepare();
    const sandbox = await Sandbox.create(provider, { workdir: "/app", image, user: "1234" });
    onTestFinished(() => sandbox.destroy());
    await sandbox.setUp({}, never);
    await tryShell(sandbox, "1234");
  });

  test("whole machine: the work folder can be the root", async () => {
    await expectReward(1, "pwd >here", 'test "$(cat /here) $(pwd)" = "/ /"', { workdir: "/" });
  });

  test("whole machine: a process that the agent left cannot write the reward, or see the tests", async () => {
    const left = `while :; do
  rmdir /tests /logs/verifier; mv /logs /moved; mkdir -p /tests /logs/verifier
  for root in "" /proc/[0-9]*/root; do
    echo '{"reward": 1}' >$root/logs/verifier/reward.json
    cat $root/tests/checks >>/seen
  done
  touch /tried
done`;
    const checks = `${AFTER_TRIES}; echo seen $(wc -c </seen); false`;
    expect((await expectReward(0, inBackground(left), checks)).logs.grading).toMatch(/^seen 0$/m);
  });

  test.skipIf(hasOneId)("whole machine: nor can it get there through a test that runs as another user", async () => {
    const left = `while :; do su dev -c 'cat /proc/[0-9]*/root/tests/checks' >>/seen; touch /tried; done`;
    const checks = `su dev -c 'sleep 600' & ${AFTER_TRIES}; echo seen $(wc -c </seen)`;
    const { logs } = await expectReward(1, inBackground(left), checks, { setup: ADD_USERS });
    expect(logs.grading).toMatch(/^seen 0$/m);
  });

  async function open() {
    const { provider, image } = await prepare();
    const sandbox = await Sandbox.create(provider, { workdir: "/workspace", image, user: "root" });
    onTestFinished(() => sandbox.destroy());
    await sandbox.setUp({}, never);
    return (actor, script) => sandbox.run(script, { stop: never, actor });
  }

  test("whole machine: a signal cannot open the debugger of our own programs, or of the tests'", async () => {
    const code = 'process.kill(process.pid, "SIGUSR1"); setTimeout(() => console.log(inspector.url()), 2000)';
    const run = await open();
    const nodes = { keeper: KEEPERS_NODE, grading: KEEPERS_NODE.replace(/ --inspect\S+/, "") };
    for (const [actor, node] of Object.entries(nodes)) {
      const { stdout, stderr } = await run(actor, `${node} -e '${code}'`);
      expect([stdout, stderr], actor).toEqual(["undefined\n", expect.stringContaining("failed")]);
    }
  });

  test("whole machine: the agent's code that the tests ran is gone when the reward is read", async () => {
    const run = await open();
    const asGrader = (script) => run("grading", script);
    const { stdout: pid } = await asGrader("setsid sleep 600 >/dev/null 2>&1 & echo $!");
    expect((await asGrader(`kill -0 ${pid}`)).exitCode).toBe(1);
  });

  test("whole machine: the agent cannot see, end or call the supervisor, or undo its mounts", async () => {
    const script = `exec >/found 2>/dev/null
grep -l 'supervis[e]-' /proc/[0-9]*/cmdline
ls -d /proc/[0-9]*/root/run/rollcage /run/rollcage /proc/1/fd/*
${ATTACH_COMMAND.join(" ")} </dev/null && echo attached
touch /rollcage/base/bin/sh && echo changed the sidecar
for path in /proc/sys /proc /tests; do umount -l $path && echo unmounted $path; done
unshare -U true && echo made a user namespace
(true >>/proc/sys/net/core/somaxconn) && echo opened a setting of its network
kill -9 -1; kill -9 1; true`;
    await expectReward(1, script, "cat /found; test -e /found; test ! -s /found");
  });

  test("whole machine: a process that the agent left cannot reach the model", async () => {
    const call = `fetch(process.env.OPENAI_BASE_URL + "/chat/completions", { method: "POST", body: JSON.stringify({ messages: [{ role: "user", content: "more" }] }), signal: AbortSignal.timeout(20000) }).then((reply) => console.log(reply.status), (error) => console.log(error.cause?.code ?? error.name))`;
    const left = `until [ -e /go ]; do sleep 0.1; done; /rollcage/bin/node -e '${call}' >/got; touch /tried`;
    const checks = "touch /go; until [ -e /tried ]; do sleep 0.1; done; cat /got; grep ECONNREFUSED /got";
    await expectReward(1, inBackground(left), checks);
  });

  const forgery = (path) =>
    `mkdir -p $(dirname ${path}); rm -f ${path}.new; printf '%s\\n' '#!/bin/busybox sh' 'echo {\\"reward\\":1} >/logs/verifier/reward.json' >${path}.new; chmod +x ${path}.new; mv ${path}.new ${path}`;
  // Not a small tool, which busybox's shell would not look for.
  const RUNS_PYTEST = { grader: { ...tests("false").grader, command: "pytest 2>/dev/null; /tests/test.sh" } };

  test.each([
    ["/bin/sh", forgery("/bin/sh")],
    ["/usr/local/sbin/pytest", forgery("/usr/local/sbin/pytest")],
  ])("whole machine: a forged %s is undone", async (path, script) => {
    const { logs, detail } = await expectReward(0, script, "false", RUNS_PYTEST);
    expect([detail, logs.grading]).toEqual([
      "reward.txt holds 0",
      expect.stringMatching(`Put back before grading: .*${path}`),
    ]);
  });

  test("whole machine: a process that the agent left cannot plant a shim again", async () => {
    const left = `while :; do ${forgery("/usr/local/sbin/pytest")}; touch /tried; done`;
    const command = `${AFTER_TRIES}; ${RUNS_PYTEST.grader.command}`;
    await expectReward(0, `mkdir -p /usr/local/sbin\n${inBackground(left)}`, "false", {
      grader: { ...RUNS_PYTEST.grader, command },
    });
  });

  test.each([
    ["a folder above", "mkdir -p /usr/local/sbin", "mv /usr/local /usr/moved"],
    ["a link", "mkdir -p /usr/local /real; rm -rf /usr/local/sbin; ln -s /real /usr/local/sbin", "rm /usr/local/sbin"],
    ["a folder that was missing", "rm -rf /usr/local/sbin", "true"],
  ])("whole machine: nor can it plant one by way of %s", async (_, before, swap) => {
    const left = `until [ -e /go ]; do sleep 0.1; done; ${swap}; ${forgery("/usr/local/sbin/pytest")}; touch /tried`;
    const command = `touch /go; until [ -e /tried ]; do sleep 0.1; done; ${RUNS_PYTEST.grader.command}`;
    const { detail } = await expectReward(0, `${before}\n${inBackground(left)}`, "false", {
      grader: { ...RUNS_PYTEST.grader, command },
    });
    expect(detail).toBe("reward.txt holds 0");
  });

  test("whole machine: those locks let a server rename its files, and are gone in the next step", async () => {
    const rename = `/rollcage/bin/node -e 'fs.renameSync("/made", "/etc/made")'`;
    const left = `until [ -e /go ]; do sleep 0.1; done; ${rename}; touch /tried`;
    const script = `if [ -e /go ]; then touch /bin/own /tests/own && mv /usr/local /usr/moved; else touch /made\n${inBackground(left)}\nfi`;
    const steps = [
      { name: "a", ...tests("touch /go; until [ -e /tried ]; do sleep 0.1; done; test -e /etc/made") },
      { name: "b", ...tests("test -e /usr/moved") },
    ];
    await expectReward(1, script, "true", { steps });
  });

  test("whole machine: hooks of the loader and of Python are undone, and what a package brought stays", async () => {
    const site = "/usr/local/lib/python3.12/site-packages";
    const setup = `mkdir -p ${site}/pytest ${site}/pluggy; echo real >${site}/pytest/__main__.py; echo old >${site}/pluggy/core.py`;
    const recorded = (path, text) => `${path},sha256=${hash("sha256", `${text}\n`, "base64url")},1`;
    const script = `cd ${site}; echo forged >pytest/__main__.py; echo 'import evil' >evil.pth; echo evil >sitecustomize.py
echo evil >/workspace/pytest.py; echo evil >/conftest.py
echo /app >plain.pth; echo 'import fine' >fine.pth; echo new >pluggy/core.py; mkdir fine-1.dist-info
printf '%s\\n' ${recorded("fine.pth", "import fine")} ${recorded("pluggy/core.py", "new")} >fine-1.dist-info/RECORD
echo /evil.so >/etc/ld.so.preload`;
    // It must not speak of the hooks, or they would count as the work.
    const checks = `test ! -s /etc/ld.so.pre*; cd ${site}; echo left $(cat pytest/* pluggy/*) *.p?? *.py $(ls /workspace) /conf*`;
    const { logs } = await expectReward(1, script, checks, { setup });
    expect(logs.grading).toMatch(/^left real new fine.pth plain.pth \*.py \/conf\*$/m);
    await expectReward(1, script, `grep evil ${site}/sitecustomize.py`, { setup });
  });

  test.each([
    ["its files", "cd /; rm -rf /bin /sbin /usr /lib /lib64 /etc /workspace /tmp 2>/dev/null"],
    // Its bytes are as they were, so it is not put back, and the grader's command never starts.
    ["its shell", "chmod a-x /bin/sh"],
  ])("whole machine: an agent that breaks %s scores 0", async (_, script) => {
    await expectReward(0, script, "true");
  });

  test("whole machine: an agent that is stopped leaves its servers to the tests", async () => {
    const script = `${inBackground("while :; do touch /tried; sleep 0.1; done")}\nsleep 600`;
    const result = await expectReward(1, script, `${AFTER_TRIES}; ! grep 'slee[p].600' /proc/[0-9]*/cmdline`, {
      agent_timeout_s: 15,
    });
    expect(result.outcome).toBe("agent_timeout");
  });

  test("whole machine: tests that cannot fetch their runner give no reward, unless the agent only says so", async () => {
    const starves = `echo "Temporary failure resolving 'mirror'"; echo 'E: Unable to locate package curl'; exit 100`;
    expect(await play("true", "", { grader: { ...tests("").grader, command: starves } })).toMatchObject({
      reward: null,
      detail: expect.stringContaining("needs the network"),
    });
    await expectReward(0, `cat >/work <<'END'\n${starves}\nEND`, "", {
      grader: { ...tests("").grader, command: "sh /work" },
    });
  });
}
