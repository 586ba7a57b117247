// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are references to variables
import { chmodSync, mkdirSync, symlinkSync } from "node:fs";
import { expect, test } from "vitest";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { harborFiles, harborFolder, OFFLINE, readAll, readOne, scoring } from "../../support/harbor.js";
import { bash } from "../../support/model.js";
import { playOne, replies } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const read = (files) => readOne(harborFolder(files));
const DOCKERFILE = "environment/Dockerfile";
const dockerfile = (text) => ({ [DOCKERFILE]: `FROM base\nWORKDIR /app\n${text}\n`, "environment/a": "" });
const solving = (task) => ({ policy: replies(bash(`${task.activate}\n${task.solution}`)) });

test("fault 49: the verifier's variables are honoured, and an unsupported field is refused by line and name", async () => {
  const toml = `[verifier]\ntimeout_sec = 30.0\n\n[verifier.env]\nEXPECTED = "it's $5"\nBOTH = "verifier"\n\n${OFFLINE}`;
  const folder = harborFolder({
    "task.toml": `${toml}workdir = "/app"\nenv = { BOTH = "all", SEEN = "\${HOME:-yes}" }\n[solution.env]\nS = "it's $5"`,
    "tests/test.sh": scoring(
      'test "$(cat out) $BOTH $PWD" = "$EXPECTED all yes verifier /app" && /tests/bin/same /tests/blob blob',
    ),
    "tests/blob": Buffer.from([0, 255, 13, 10]),
    "tests/bin/same": 'cmp "$@"',
    "environment/given.bin": Buffer.from([0, 255]),
    "solution/solve.sh": 'echo "$S $BOTH $SEEN" > out; cat given.bin /solution/end > blob',
    "solution/end": "\r\n",
  });
  chmodSync(`${folder}/tests/bin/same`, 0o755);
  const task = await readOne(folder);
  expect(task.grader.timeout_s).toBe(30);
  expect(taskSchema.parse(JSON.parse(JSON.stringify(task)))).toEqual(task);
  expect(await playOne(task, solving(task))).toMatchObject({ outcome: "completed", reward: 1 });
  expect(await playOne(task, { policy: replies() })).toMatchObject({ outcome: "completed", reward: 0 });

  expect(await read({ "task.toml": `${toml}gpus = 1\n` })).toBe(
    "task.toml:10: environment.gpus: sandboxes have no GPU",
  );
});

test("limits, names and the network of each stage are taken over", async () => {
  const toml = `[task]\nname = "org/one"\n[agent]\ntimeout_sec = 90\nnetwork_mode = "no-network"
[environment]\ndocker_image = "built"\ncpus = 2\nmemory = "1.5G"\nstorage_mb = 4096`;
  expect(await read({ "task.toml": toml, ...dockerfile("ADD x y\nWORKDIR sub") })).toMatchObject({
    id: "org/one",
    image: "built",
    workdir: "/app/sub",
    agent_timeout_s: 90,
    resources: { cpus: 2, memory_mb: 1536, disk_mb: 4096 },
    network: ["setup", "grading"],
    git_history: "keep",
  });
  const closed = { "task.toml": "[environment]\nallow_internet = false" };
  expect((await read(closed)).network).toEqual([]);
  expect((await read({ ...closed, ...dockerfile("RUN true") })).network).toEqual(["setup"]);
});

test("a folder that Windows saved reads like a clean one", async () => {
  const files = harborFiles({
    "instruction.md": "<!-- harbor-canary GUID 1 -->\n\nOne.\nTwo.\n",
    "solution/solve.sh": "#!/bin/sh\ntouch done\n",
    [DOCKERFILE]: "FROM base\nWORKDIR /app\nRUN echo \\\n  a\n",
  });
  const saved = Object.entries(files).map(([path, text]) => [path, `\uFEFF${text.replaceAll("\n", "\r\n")}`]);
  const clean = await read(files);
  expect(clean.prompt).toBe("One.\nTwo.\n");
  expect({ ...(await read(Object.fromEntries(saved))), id: clean.id }).toEqual(clean);
});

test("a plain Dockerfile is carried out in order, and its variables reach the agent and the tests", async () => {
  const folder = harborFolder({
    [DOCKERFILE]: String.raw`ARG BASE=debian
FROM $BASE:12 AS only
ARG WHERE=/app
ENV A="one two" B=a\ b \
    # A comment inside.
    PATH=/data/bin:$PATH
ENV OLD both $A 'and $B'
WORKDIR $WHERE
RUN test -z "$(ls -A)" && echo "$WHERE" > first
COPY tool /data/bin/
COPY ["src", "./"]
copy *.txt notes/
COPY a.txt renamed
WORKDIR sub
RUN <<EOF
tool > ../ran
EOF
RUN cat > ../doc <<'END'
$A
END
RUN ["mv", "../a.py", "../b.py"]
CMD ["bash"]`,
    "environment/.dockerignore": "**/*.log\nb.txt\n!src/keep.log\n",
    "environment/tool": '#!/bin/sh\necho "$OLD|$B"',
    ...Object.fromEntries(
      ["a.txt", "b.txt", "src/a.py", "src/x.log", "src/keep.log"].map((at) => [`environment/${at}`, at]),
    ),
    "solution/solve.sh": "tool > /data/agent",
    "tests/test.sh": "cd ..; find . -mindepth 1 | sort | xargs; cat first ran doc /data/agent; tool; echo $OLDPWD",
  });
  chmodSync(`${folder}/environment/tool`, 0o755);
  mkdirSync(`${folder}/environment/src/empty`);
  const task = await readOne(folder);
  expect(task).toMatchObject({ image: "debian:12", writable: ["/app", "/data", "/logs", "/solution", "/tests"] });
  // The local sandbox has made the work folder, where a build would not have yet.
  const onHost = { ...task, image: null, network: [], workdir: "/app", writable: task.writable.slice(1) };
  onHost.grader = { ...task.grader, command: `cd sub; ${task.grader.command}` };
  const said = "both one two and $B|a b";
  expect((await playOne(onHost, solving(task))).logs.grading?.split("\n")).toEqual([
    "./b.py ./doc ./empty ./first ./keep.log ./notes ./notes/a.txt ./ran ./renamed ./sub",
    ...["/app", said, "$A", said, said, "/app/sub", ""],
  ]);
});

test.each([
  [dockerfile("RUN false"), "RUN on line 3 of the Dockerfile failed"],
  [{ "tests/test.sh": "#!/usr/bin/env no-such-shell\n" }, "test.sh needs no-such-shell"],
  [
    { "task.toml": `${OFFLINE}healthcheck = { command = "echo -n x; false", interval_sec = 0 }` },
    /: xxx\sthe healthcheck/,
  ],
])("an environment that does not come up gives no reward (%#)", async (files, detail) => {
  const attempt = await playOne({ ...(await read(files)), image: null, network: [] }, { policy: replies() });
  expect(attempt).toMatchObject({ outcome: "setup_failed", reward: null });
  expect(attempt.detail).toMatch(detail);
});

test("the packages that test.sh installs as root are installed by setup", async () => {
  const rest = 'echo "run apt-get install x" # sudo ls\n';
  const task = await read({ "tests/test.sh": `apt-get update >/dev/null && \\\n  apt-get install -y curl\n${rest}` });
  expect(task.setup).toMatch(/apt-get update >\/dev\/null && +apt-get install -y curl/);
  expect(Buffer.from(task.grader.files["test.sh"].base64, "base64").toString()).toBe(`:\n\n${rest}`);
  expect(task.network).toEqual(["setup"]);
});

test("reward.json comes first, unless the tests write only reward.txt", async () => {
  expect((await read()).grader.prefer).toBe("txt");
  expect((await read({ "tests/score.py": 'open("/logs/verifier/reward.json")' })).grader.prefer).toBe("json");
});

test.each([
  [{ "task.toml": '[metadata]\nuser = """\nuser = 1\n"""\n[agent]\nuser = "root"' }, "task.toml:6: agent.user"],
  [{ "task.toml": "[agent]\ntimeout_sec = 1\n[verifier]\ntimeout = 5" }, "task.toml:4: verifier.timeout: is not a key"],
  [{ "task.toml": '[verifier]\nenvironment_mode = "separate"' }, "task.toml:2: verifier.environment_mode"],
  [{ "task.toml": '\n[verifier.environment]\ndocker_image = "x"' }, "task.toml:2: verifier.environment"],
  [{ "task.toml": '\nagent.network_mode = "allowlist"' }, "task.toml:2: agent.network_mode"],
  [{ "task.toml": '[environment.env]\nKEY = "${HOME}"' }, "task.toml:2: environment.env.KEY: only verifier.env"],
  [{ "task.toml": '[environment]\nmemory = "1G"\nmemory_mb = 5' }, "task.toml:2: environment.memory: differs"],
  [{ "task.toml": '[environment]\ndocker_image = "x"' }, "task.toml:1: environment.workdir"],
  [{ "task.toml": '[[environment.mcp_servers]]\nname = "x"' }, "task.toml:1: environment.mcp_servers"],
  [{ "task.toml": '\n\n[[steps]]\nname = "x"' }, "task.toml:3: steps"],
  [{ "task.toml": "a = 1\nb = " }, "task.toml:2: Invalid TOML"],
  [{ "task.toml": null }, "task.toml: does not exist"],
  [{ "tests/test.sh": null }, "tests/test.sh: does not exist"],
  [{ "tests/test.sh": "\nwhich jq || apt-get install -y jq" }, "tests/test.sh:2: apt-get needs root"],
  [{ "tests/test.sh": "if sudo ls; then :; fi" }, "tests/test.sh:1: sudo needs root"],
  [{ "tests/.harborignore": "" }, "tests/.harborignore: "],
  [{ "trajectory.json": "{}" }, "trajectory.json: "],
  [{ "environment/docker-compose.yaml": "" }, "environment/docker-compose.yaml: "],
  [dockerfile("FROM other"), "Dockerfile:3: FROM: a second stage"],
  [dockerfile("COPY --from=other /a /a"), "Dockerfile:3: COPY: --from"],
  [dockerfile("COPY ../task.toml ."), "Dockerfile:3: COPY: environment/ has no ../task.toml"],
  [dockerfile("COPY a /tests/"), "Dockerfile:3: COPY: /tests is emptied"],
  [dockerfile("WORKDIR $HOME"), "Dockerfile:3: WORKDIR: $HOME is not set"],
  [dockerfile("ENV A=${B:-c}"), "Dockerfile:3: ENV: ${B:-c}"],
  [dockerfile("ADD a ."), "Dockerfile:3: ADD"],
  [dockerfile("USER app"), "Dockerfile:3: USER"],
  [{ ...dockerfile("ENTRYPOINT start"), "task.toml": 'environment.docker_image = "x"' }, "Dockerfile:3: ENTRYPOINT"],
])("what cannot be honoured is refused (%#)", async (files, message) => {
  expect(await read(files)).toContain(message);
});

test("a refused task has its id, so that it can be excluded", async () => {
  const folder = harborFolder({ "task.toml": '[task]\nname = "org/one"\n[environment]\ngpus = 1' });
  expect(await readAll(folder)).toMatchObject([{ id: "org/one", task: expect.stringContaining("gpus") }]);
});

test("a link brings in no file from outside the task", async () => {
  const outside = scratch({ secret: "x" });
  for (const [link, message] of [
    ["tests/data", "tests/data: is a link out of the task's folder"],
    ["environment/data", "COPY: data is a link"],
  ]) {
    const folder = harborFolder(dockerfile("COPY . ."));
    symlinkSync(`${outside}/secret`, `${folder}/${link}`);
    expect(await readOne(folder)).toContain(message);
  }
});

test("tasks are found by a folder of them, their own folder or their task.toml", async () => {
  const root = scratch({ ...harborFiles({}, "b/"), ...harborFiles({}, "a/deep/"), "README.md": "", "docs/x.md": "" });
  const ids = async (path) => (await readAll(root + path)).map(({ task }) => task.id);
  expect([await ids(""), await ids("/b/"), await ids("/b/task.toml")]).toEqual([["deep", "b"], ["b"], ["b"]]);
  await expect(ids("/docs")).rejects.toThrow("holds no task.toml");
});
