import { readlinkSync } from "node:fs";
import { createServer } from "node:http";
import { homedir } from "node:os";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { listen } from "../../support/engine.js";
import { ADMIN_KEY, startTestGateway } from "../../support/gateway.js";
import { afterOneCall, gradedBy, localProvider, nodeAgent, openSandbox, playOne, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

describe("from inside a sandbox", () => {
  test("host files, the host's environment and other sandboxes are out of reach", async () => {
    const secret = join(scratch({ "secret.txt": "host secret" }), "secret.txt");
    vi.stubEnv("HOST_TOKEN", "host secret");
    const [{ sh }, neighbour] = [await openSandbox(), await openSandbox()];
    await neighbour.sh("echo secret | tee /workspace/theirs /tmp/theirs");
    const paths = [
      secret,
      `${homedir()}/.`,
      join(process.cwd(), "package.json"),
      "/etc/shadow",
      "/var",
      "/sys",
      "/workspace/theirs",
      "/tmp/theirs",
    ];
    const { stdout } = await sh(
      `for path in ${paths.map((path) => `'${path}'`).join(" ")} /usr/bin; do test -e "$path" && echo "$path"; done`,
    );
    expect(stdout).toBe("/usr/bin\n");
    expect((await sh("env | cut -d= -f1 | sort | xargs")).stdout).toBe("HOME LANG OLDPWD PATH PWD SHLVL USER _\n");
    expect(
      (await sh("for path in / /usr/bin /etc /rollcage /dev .; do touch $path/x 2>/dev/null && echo $path; done"))
        .stdout,
    ).toBe(".\n");
  });

  test("a command has no capabilities, and namespaces of its own", async () => {
    const { sh } = await openSandbox();
    expect(
      (await sh("grep -E '^(CapEff|CapPrm|CapBnd|NoNewPrivs)' /proc/self/status | cut -f2 | xargs")).stdout,
    ).toMatch(/^(0{16} ){3}1\n$/);
    for (const kind of ["pid", "mnt", "net", "ipc", "user"]) {
      const { stdout } = await sh(`readlink /proc/self/ns/${kind}`);
      expect(stdout).toMatch(`${kind}:[`);
      expect(stdout.trim()).not.toBe(readlinkSync(`/proc/self/ns/${kind}`));
    }
  });

  test("a host port, another session and the reward route are out of reach", async () => {
    let hits = 0;
    const hostPort = await listen(createServer((_, response) => response.end(String(++hits))));
    const gateway = await startTestGateway();
    const other = await gateway.session();
    const theirs = `/sessions/${other.session_id}`;
    const reward = new URL(other.reward_info_url);
    const paths = [
      `${theirs}/v1/chat/completions`,
      `/v1/../../${other.session_id}/v1/chat/completions`,
      `/v1/%2e%2e/%2e%2e/${other.session_id}/v1/chat/completions`,
      "/reward_info",
      "/v1/../reward_info",
      "/v1/..%2freward_info",
      "/v1\\..\\reward_info",
      "/v1/reward_info",
      reward.pathname + reward.search,
      "/finalize",
      "/end",
      "/v1/../finalize",
      "/sessions",
      "/",
      `${gateway.url}${theirs}/v1/chat/completions`,
    ];
    // The agent is even handed the admin key: the tunnel must hold without relying on a secret.
    const command = nodeAgent(`
      const http = await import("node:http");
      const body = JSON.stringify({ reward_info: { reward: 1 }, messages: [{ role: "user", content: "x" }] });
      const headers = { authorization: "Bearer ${ADMIN_KEY}" };
      const viaRelay = (path) => new Promise((resolve) => http.request(base, { method: "POST", path, headers }, (r) => resolve(r.resume().statusCode)).end(body));
      const direct = (url) => fetch(url).then((r) => r.status, (error) => error.cause.code);
      console.log(JSON.stringify({
        direct: await Promise.all(${JSON.stringify([hostPort, `${gateway.url}/health`])}.map(direct)),
        relayed: await Promise.all(${JSON.stringify(paths)}.map(viaRelay)),
        own: await viaRelay("/v1/chat/completions"),
      }));`);
    const result = await playOne(task(), { gateway, command });

    expect(result.agentResult).toEqual({
      direct: ["ECONNREFUSED", "ECONNREFUSED"],
      relayed: paths.map(() => 404),
      own: 200,
    });
    expect(result).toMatchObject({ outcome: "completed", reward: 0 });
    expect(await other.status()).toMatchObject({ state: "open", reward: null, usage: { turns: 0 } });
    expect([hits, await (await fetch(hostPort)).text()]).toEqual([0, "1"]);
  });

  test("the task's solution and grader are nowhere to be found", async () => {
    const hidden = task({
      solution: "echo needle-1",
      ...gradedBy("test -f check # needle-2", { files: { check: "needle-3" } }),
      files: { seen: "needle-4" },
    });
    const search =
      "cat /dev/stdin | base64 -d > input; grep -rhoas 'needle-[0-9]' /workspace /tmp /home /rollcage/run /proc/[0-9]*/{cmdline,environ}";
    const result = await playOne(hidden, { command: afterOneCall(search) });
    expect(result.logs.agent.trim()).toBe("needle-4");
    expect(result.reward).toBe(1);
  });

  test("setup and the grader cannot call the model", async () => {
    const command = nodeAgent('await ask(); fs.writeFileSync("url", base);');
    const grader = gradedBy(
      `/rollcage/bin/node -e 'fetch(fs.readFileSync("url", "utf8") + "/models").catch((error) => console.log(error.cause.code))'`,
    );
    const result = await playOne(task({ setup: "! env | grep BASE_URL", ...grader }), { command });
    expect(result.logs.grading).toBe("ECONNREFUSED\n");
  });
});

describe("the agent cannot turn its 0 into a null", () => {
  const everyProcess = (action) =>
    `for pid in $(ls /proc | grep -E '^[0-9]+$'); do [ $pid = $$ ] || { ${action}; }; done 2>/dev/null; true`;
  const sockets = (code) =>
    nodeAgent(`await ask();
      const net = await import("node:net");
      const open = () => net.connect(new URL(base).port, "127.0.0.1").on("error", () => {});
      const request = (body) => "POST /v1/chat/completions HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: " + body.length + "\\r\\n\\r\\n" + body;
      ${code}
      setTimeout(() => process.exit(1), 1000);`);
  const disturbances = {
    "signalling every process": afterOneCall(
      "kill -USR1 -1; kill -USR1 1; kill -STOP 1; kill -9 1; kill -9 -1; kill -9 0",
    ),
    "writing to every open descriptor": afterOneCall(
      everyProcess("for fd in /proc/$pid/fd/*; do echo garbage > $fd; done"),
    ),
    "lowering every process's limits": afterOneCall(everyProcess("prlimit --pid $pid --nofile=1:1 --cpu=0:0 --as=1:1")),
    "locking every folder": afterOneCall(
      "chmod 000 /workspace /tmp /home/agent /dev/shm /dev/pts /rollcage/run /rollcage /",
    ),
    "replacing the sidecar": afterOneCall(
      "rm -rf /rollcage; echo > /rollcage/sidecar.cjs; echo > /rollcage/bwrap; umount /proc",
    ),
    "leaving a pipe and a link where the grader's files go": afterOneCall("mkfifo check; ln -s /proc/1/fd/1 tests"),
    "filling the disk": afterOneCall("for folder in . /tmp ~ /dev/shm; do cat /dev/zero > $folder/fill; done"),
    "flooding its output": afterOneCall("yes | head -c 300000000; yes | head -c 300000000 >&2"),
    "sending the relay garbage": sockets(
      'for (let i = 0; i < 1000; i++) open().write(i % 2 ? "\\0garbage\\r\\n\\r\\n" : "CONNECT x HTTP/1.1\\r\\n\\r\\n");',
    ),
    "pipelining calls that it never reads": sockets('open().write(request("{").repeat(20000));'),
    "dropping calls as fast as it can": sockets(
      "for (let i = 0; i < 1500; i++) await new Promise((next) => { const s = open(); s.write(request(JSON.stringify({ messages: [] })), () => next(s.destroy())); });",
    ),
    "sending bodies past the limit": sockets('for (let i = 0; i < 4; i++) open().write(request("x".repeat(40e6)));'),
    "claiming that the infrastructure failed": afterOneCall(
      `echo 'connect ECONNREFUSED' >&2; echo '{"exit_status": "sandbox_lost", "reward": null}'; exit 1`,
    ),
  };
  const failing = task(gradedBy("test -f done", { files: { check: "x", "tests/a": "x" } }));

  test.each(Object.entries(disturbances))("by %s", async (_, command) => {
    const { reward, detail, session } = await playOne(failing, { command });
    expect(reward, detail).toBe(0);
    expect(session.reward).toBe(0);
  });

  test("it cannot even see the supervisor", async () => {
    const { sh } = await openSandbox();
    const { stdout } = await sh("cat /proc/[0-9]*/cmdline | tr '\\0' ' '");
    expect(stdout).toContain("bash");
    expect(stdout).not.toContain("supervise");
  });

  test("an agent that dies of its memory limit scores 0 even with the task done, and one that survives is graded", async ({
    skip,
  }) => {
    const provider = await localProvider({ memoryMb: 256 });
    skip(
      provider.notes.some((note) => note.includes("cgroup")),
      "with no cgroup, an allocation fails and nothing is killed",
    );
    const hog = "python3 -c 'x = b\"x\" * 2**30'";
    expect(await playOne(task(), { provider, command: afterOneCall(`touch done; ${hog}`) })).toMatchObject({
      reward: 0,
      detail: "the agent exhausted its memory",
    });
    expect((await playOne(task(), { provider, command: afterOneCall(`${hog}; touch done`) })).reward).toBe(1);
  });

  const exhaustions = {
    "one large process": "exec python3 -c 'x = bytearray(2**30); x[::4096] = bytes(2**18)'",
    "many small processes, so that the kernel picks the supervisor": `for i in $(seq 60); do python3 -c 'import time; x = b"x" * 2**23; time.sleep(5)' & done; wait`,
    "files in memory": "for folder in . /tmp ~ /dev/shm; do head -c 200M /dev/zero > $folder/fill; done",
    "every process that it may start":
      "exec python3 -c 'import os, time\nfor _ in range(400): os.fork() or (time.sleep(30), os._exit(0))'",
  };

  test.for(Object.entries(exhaustions))("by exhausting its limits with %s", async ([name, script], { skip }) => {
    const provider = await localProvider({
      memoryMb: 256,
      diskMb: 256,
      maxProcesses: name.includes("every process") ? 64 : 128,
    });
    skip(
      provider.notes.some((note) => note.includes("cgroup")),
      "this host gives no cgroup, so a whole sandbox cannot be limited",
    );
    let hits: object;
    const start = async (spec) => {
      const instance = await provider.start(spec);
      const destroy = async () => {
        hits = await instance.limitHits();
        await instance.destroy();
      };
      return { ...instance, destroy };
    };
    const { reward, detail } = await playOne(failing, { command: afterOneCall(script), provider: { start } });
    expect(hits.memory + hits.processes, "the limit was really reached").toBeGreaterThan(0);
    expect(reward, detail).toBe(0);
  });
});
