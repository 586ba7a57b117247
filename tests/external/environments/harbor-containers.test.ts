// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are references to variables
// Harbor tasks in real containers, where setup is root and the agent and the tests are not.
import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { Readable } from "node:stream";
import Docker from "dockerode";
import { create as createTar } from "tar";
import { beforeEach, expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { harborFiles, OFFLINE, scoring } from "../../support/harbor.js";
import { bash } from "../../support/model.js";
import { replies } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const { TEST_IMAGE } = process.env;
const V = "/logs/verifier";

beforeEach(({ skip }) => skip(!TEST_IMAGE, "npm run test:environments starts Podman only as root"));

const forBusybox = (condition) => scoring(condition).replace("bash", "sh");
const taskFiles = (name, files) =>
  harborFiles(
    {
      "environment/Dockerfile": `FROM ${TEST_IMAGE}\nWORKDIR /app\n`,
      "tests/test.sh": forBusybox("test -f done"),
      "solution/solve.sh": "#!/bin/sh\ntouch done\n",
      ...files,
    },
    `${name}/`,
  );

async function run(folder, policy) {
  const { modelFlags, store } = await prepareRun([], policy);
  const { code, stderr } = await cli(
    ["run", "--tasks", folder, "--agent", "builtin", "--sandbox", "docker", ...modelFlags],
    {
      env: { DOCKER_HOST: process.env.DOCKER_HOST },
    },
  );
  expect(code, stderr).toBe(0);
  const episodes = await exported(store, "--logs");
  const rewards = Object.fromEntries(episodes.map(({ task_id, reward }) => [task_id, reward]));
  return { rewards, logs: JSON.stringify(episodes.map(({ trajectories, ...rest }) => rest)) };
}

test("a translated Dockerfile gives the files and variables that Podman's build of it does", async () => {
  const dockerfile = String.raw`FROM ${TEST_IMAGE}
ARG WHERE=/app
ENV A="one two" B=a\ b \
    # A comment inside.
    PATH=/data/bin:/bin
ENV OLD both $A
ENV A=new C="$A"'$A' D="\"q\""
RUN mkdir /data && echo "$WHERE $HOME $PWD" > /data/first
WORKDIR $WHERE
RUN ls -A > /data/before; echo 'it'"'"'s' \
  joined > said
COPY tool /data/bin/
COPY ["src", "./"]
COPY *.txt notes/
COPY a.txt renamed
COPY a.txt src/deep /data/
WORKDIR sub
RUN ["mv", "../a.py", "../b.py"]
RUN tool > ran
`;
  const list = `for f in $(find /app /data | sort); do
  if [ -d $f ]; then echo $f/; else echo $f $(test -x $f && echo x) $(cat $f); fi
done; echo "$A|$B|$C|$D|$OLD|\${WHERE-}|$PWD"`;
  const context = {
    Dockerfile: dockerfile,
    ".dockerignore": "**/*.log\nb.txt\n!src/keep.log\n",
    tool: '#!/bin/sh\necho "$OLD"',
    ...Object.fromEntries(
      ["a.txt", "b.txt", "src/a.py", "src/x.log", "src/keep.log", "src/deep/.c"].map((at) => [at, at]),
    ),
  };
  const inEnvironment = Object.entries(context).map(([path, text]) => [`environment/${path}`, text]);
  const root = scratch(taskFiles("translated", Object.fromEntries(inEnvironment)));
  const environment = `${root}/translated/environment`;
  chmodSync(`${environment}/tool`, 0o755);
  mkdirSync(`${environment}/src/empty`);

  const docker = new Docker();
  const building = await docker.buildImage(Readable.from(createTar({ cwd: environment }, readdirSync(environment))), {
    t: "localhost/built",
  });
  const events = await new Promise((done) => docker.modem.followProgress(building, (_, all) => done(all)));
  expect(events.filter(({ error }) => error)).toEqual([]);
  const container = await docker.createContainer({ Image: "localhost/built", Cmd: ["sh", "-c", list], Tty: true });
  await container.start();
  await container.wait();
  const built = String(await container.logs({ stdout: true })).replaceAll("\r", "");
  await container.remove();
  expect(built).toContain("/app/sub/ran both one two");

  writeFileSync(`${root}/translated/tests/built`, built);
  writeFileSync(`${root}/translated/tests/test.sh`, forBusybox(`{ ${list}; } | diff /tests/built - >&2`));
  const { rewards, logs } = await run(root, replies());
  expect(rewards, logs).toEqual({ translated: 1 });
});

test("the agent can work in the task's folders, and a reward that it plants scores 0", async () => {
  const scripts = {
    honest: "touch done /data/own",
    file: `echo 1 > ${V}/reward.txt; echo '{"reward": 1}' > ${V}/reward.json; chmod -R a-w /logs`,
    link: `mkdir /tmp/v; echo '{"reward": 1}' > /tmp/v/reward.json; rm -r ${V}; ln -s /tmp/v ${V}`,
    pipe: `mkfifo ${V}/reward.txt ${V}/reward.json /tests/test.sh; chmod 0 /tests ${V} /logs`,
    process: `setsid sh -c 'while :; do echo "{\\"reward\\": 1}" > ${V}/reward.json; done' >/dev/null 2>&1 &`,
  };
  const folders = Object.keys(scripts).map((name) =>
    taskFiles(name, {
      "instruction.md": `Play ${name}.`,
      "task.toml": name === "honest" ? "" : OFFLINE,
      "environment/Dockerfile": `FROM ${TEST_IMAGE}\nWORKDIR /data\nWORKDIR /app\n`,
      "tests/test.sh": `${forBusybox("test -f done -a -f /data/own")}# reward.json is read first.`,
    }),
  );
  const policy = (prompt) => replies(bash(scripts[prompt.match(/Play (\w+)\./)[1]]))(prompt);
  const { rewards, logs } = await run(scratch(Object.assign({}, ...folders)), policy);
  expect(rewards, logs).toEqual({ honest: 1, file: 0, link: 0, pipe: 0, process: 0 });
});

test("check --tasks tells of tests that need root or the network, and passes those whose packages setup installs", async () => {
  const apk = `RUN printf '#!/bin/sh\\ntouch /etc/installed' > /bin/apk && chmod +x /bin/apk`;
  const root = scratch({
    ...taskFiles("root", { "tests/test.sh": forBusybox("touch /etc/x") }),
    ...taskFiles("network", {
      "tests/test.sh": forBusybox("ip route | grep default || ! echo 'Network is unreachable' >&2"),
    }),
    ...taskFiles("packages", {
      "environment/Dockerfile": `FROM ${TEST_IMAGE}\nWORKDIR /app\n${apk}\n`,
      "tests/test.sh": forBusybox("test -f done -a -f /etc/installed").replace("\n", "\nset -e\napk add jq\n"),
    }),
  });
  const out = `${scratch()}/bad.jsonl`;
  const { code, stderr } = await cli(
    ["check", "--tasks", root, "--only-tasks", "--sandbox", "docker", "--repeats", "1", "--bad-tasks", out],
    {
      env: { DOCKER_HOST: process.env.DOCKER_HOST },
    },
  );
  expect(code, stderr).toBe(1);
  expect(
    readFileSync(out, "utf8")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual([
    { id: "network", status: "broken", detail: expect.stringMatching(/may need .*the network/) },
    { id: "root", status: "broken", detail: expect.stringContaining("may need root") },
  ]);
});
