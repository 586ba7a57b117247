// One task folder, as a task of our own.

import { quoted } from "../../../common/escape.js";
import {
  LOGS_FOLDER,
  REWARD_FOLDER,
  RUN_TESTS,
  TEST_SCRIPT,
  TESTS_FOLDER,
  USER_PROGRAMS,
} from "../../graders/kinds/reward-file.js";
import { hasText, isWithin } from "../../task/fields.js";
import { STAGES } from "../../task/stages.js";
import { CONFIG_FILE, type HarborConfig, type Healthcheck, readConfig, readName, refuseField } from "./config.js";
import { exportLine, type Variables } from "./dockerfile.js";
import { readEnvironment } from "./environment.js";
import { Refusal, type TaskFolder, toTaskFile } from "./folder.js";
import { readScripts, type Scripts, SOLUTION_FOLDER, SOLVE_SCRIPT, takeInstalls, writingSolution } from "./scripts.js";

const INSTRUCTION_FILE = "instruction.md";

const asVariables = (env: Readonly<Record<string, string>>): Variables =>
  new Map(Object.entries(env).map(([name, value]) => [name, [value]]));

/** Benchmarks open with a marker that keeps them out of training data, and Harbor shows it to no agent. */
async function readPrompt(folder: TaskFolder): Promise<string> {
  const lines = (await folder.text(INSTRUCTION_FILE)).split("\n");
  while (/^(<!--.*canary.*-->|#.*canary.*)$/i.test(lines[0]?.trim() ?? "")) lines.shift();
  const start = lines.findIndex(hasText);
  if (start < 0) throw new Refusal(INSTRUCTION_FILE, null, "must not be empty");
  return lines.slice(start).join("\n");
}

function networkOf({ environment, agent, verifier }: HarborConfig, setupNeedsIt: boolean): string[] {
  const usual = environment.network_mode ?? (environment.allow_internet === false ? "no-network" : "public");
  const modes = {
    setup: setupNeedsIt ? "public" : usual,
    agent: agent.network_mode ?? usual,
    grading: verifier.network_mode ?? usual,
  };
  return STAGES.filter((stage) => modes[stage] === "public");
}

function waitingFor(check: Healthcheck): string {
  const probe = `timeout ${Math.ceil(check.timeout_sec)} "\${BASH:-sh}" -c ${quoted(check.command)}`;
  return `failures=0 grace=$(($(date +%s) + ${Math.ceil(check.start_period_sec)}))
while began=$(date +%s); ! ${probe}; do
  if [ $began -lt $grace ]; then sleep ${check.start_interval_sec}; continue; fi
  [ $((failures += 1)) -lt ${check.retries} ] || { echo "the healthcheck failed" >&2; exit 1; }
  sleep ${check.interval_sec}
done`;
}

/** Harbor reads reward.json first. Where the tests speak only of reward.txt, the code under test would be its author. */
function preferredFile(tests: Scripts): "json" | "txt" {
  const mention = (text: string): boolean => [...tests.values()].some(({ bytes }) => bytes.includes(text));
  return mention("reward.txt") && !mention("reward.json") && !mention("rewardkit") ? "txt" : "json";
}

async function readTests(folder: TaskFolder): Promise<{ tests: Scripts; installs: string[] }> {
  const tests = await readScripts(folder, "tests", TEST_SCRIPT);
  const { installs, rest } = takeInstalls(tests.get(TEST_SCRIPT)?.bytes.toString("latin1") ?? "");
  return { tests: tests.set(TEST_SCRIPT, { bytes: Buffer.from(rest, "latin1"), executable: true }), installs };
}

async function readSolution(folder: TaskFolder, { solution }: HarborConfig): Promise<string | null> {
  if (!folder.has(`solution/${SOLVE_SCRIPT}`)) return null;
  return [
    ...writingSolution(await readScripts(folder, "solution", SOLVE_SCRIPT)),
    exportLine(asVariables({ DEBIAN_FRONTEND: "noninteractive", ...solution.env })),
    `${SOLUTION_FOLDER}/${SOLVE_SCRIPT}`,
  ].join("\n");
}

/** Undefined too when the file cannot be read, which `convertTask` explains. */
export const nameOf = (folder: TaskFolder): Promise<string | undefined> =>
  folder
    .text(CONFIG_FILE)
    .then(readName)
    .catch(() => undefined);

export async function convertTask(folder: TaskFolder, id: string): Promise<unknown> {
  const toml = await folder.text(CONFIG_FILE);
  const config = readConfig(toml);
  const { environment: wanted, verifier } = config;
  if (folder.has("trajectory.json"))
    throw new Refusal("trajectory.json", null, "an agent cannot be started from an earlier conversation");
  const prompt = await readPrompt(folder);
  const environment = await readEnvironment(folder, wanted);
  const { image, workdir, files } = environment;
  if (workdir === null || workdir === "/")
    throw refuseField(
      toml,
      ["environment", "workdir"],
      "must name a folder below /, unless a Dockerfile's WORKDIR does",
    );
  if (isWithin(workdir, TESTS_FOLDER))
    throw refuseField(toml, ["environment", "workdir"], `cannot be ${workdir}, which is emptied before grading`);
  const { tests, installs } = await readTests(folder);

  const env = new Map([...environment.env, ...asVariables(wanted.env)]);
  const underVerifierEnv = new Map([...env].filter(([name]) => !Object.hasOwn(verifier.env, name)));
  const setup = [
    ...environment.setup,
    `mkdir -p ${REWARD_FOLDER} ${LOGS_FOLDER}/agent ${LOGS_FOLDER}/artifacts && cd ${quoted(workdir)} || exit`,
    exportLine(env),
    ...installs.map((line) => `(export DEBIAN_FRONTEND=noninteractive; ${line}) || exit`),
    // Without `head`, which reads the reward, or the tests' shell, every episode would score 0.
    "command -p head -c 1 /dev/null || exit",
    ...interpreterCheck(tests),
    ...(wanted.healthcheck ? [waitingFor(wanted.healthcheck)] : []),
  ];
  return {
    id,
    prompt,
    image,
    workdir,
    writable: [...new Set([...environment.writable, LOGS_FOLDER, SOLUTION_FOLDER, TESTS_FOLDER])].filter(
      (path) => path !== workdir,
    ),
    files,
    setup: setup.join("\n"),
    git_history: "keep",
    activate: `${exportLine(env)}\n${USER_PROGRAMS}`,
    network: networkOf(config, environment.needsNetwork || installs.length > 0),
    resources: {
      cpus: wanted.cpus,
      memory_mb: wanted.memory_mb ?? wanted.memory,
      disk_mb: wanted.storage_mb ?? wanted.storage,
    },
    agent_timeout_s: config.agent.timeout_sec,
    solution: await readSolution(folder, config),
    grader: {
      kind: "reward_file",
      command: `${exportLine(underVerifierEnv)}\n${RUN_TESTS}`,
      files: Object.fromEntries([...tests].map(([path, file]) => [path, toTaskFile(file)])),
      env: verifier.env,
      prefer: preferredFile(tests),
      timeout_s: verifier.timeout_sec,
    },
    metadata: config.metadata,
  };
}

function interpreterCheck(tests: Scripts): string[] {
  const [, program] =
    tests
      .get(TEST_SCRIPT)
      ?.bytes.toString()
      .match(/^#! *(?:\S*\/env +)?([\w/.]\S*)/) ?? [];
  const missing = quoted(`${TEST_SCRIPT} needs ${program}`);
  return program ? [`command -v ${quoted(program)} >/dev/null || { echo ${missing} >&2; exit 1; }`] : [];
}
