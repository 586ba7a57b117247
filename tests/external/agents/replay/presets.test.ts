import { expect, test } from "vitest";
import { toolCall } from "../../../support/model.js";
import { DELEGATIONS, delegating, filler, WINDOWS } from "../policies.js";
import { AGENTS, among, BUG, FIX, inOrder, isChosen, upTo } from "../support.js";
import { afterReplies, prepareKills } from "./support.js";

const BUILTIN = { shell: (command) => toolCall("bash", { command }), ending: ["It is fixed."] };
const EVERY = among({ builtin: BUILTIN, ...AGENTS });
const lacksSource = (name) => name === "swe-agent" && !AGENTS[name].source;
const NO_SOURCE = "SWE_AGENT_SOURCE does not name a checkout";

const TESTS = `import subprocess, unittest
class Adds(unittest.TestCase):
    def test_add(self): self.assertEqual(subprocess.check_output(["sh", "add.sh", "2", "3"]), b"5\\n")
`;
const TESTED = { ...BUG, files: { ...BUG.files, "test_add.py": TESTS } };
/** Only the replayed commands fix the bug, so the reward shows that they ran again. */
const NOISY_WORK = [
  // Gemini CLI can refuse a command that names a script which an earlier result showed.
  `python3 -m unittest; ${FIX}; date > fixed-at.txt`,
  'date; ls -la; mktemp -d; echo "pid $$"',
  "git add . && git -c user.name=test -c user.email=test@example.com commit -m Add && git --no-pager log --oneline",
  "time python3 -m unittest -v",
  // Most agents save so long a result to a file, and name that.
  "seq 9000",
  "cat fixed-at.txt",
];
const FORK_AT = 4;

test.for(EVERY)("%s resumes after its sandbox and its runner are killed, and is forked", async (each, { skip }) => {
  const [name, { shell, ending }] = each;
  skip(lacksSource(name), NO_SOURCE);
  const script = [...NOISY_WORK.map(shell), ...ending];
  const branch = [shell("echo Another way"), ...ending];
  const { run, finish, answered } = await prepareKills(
    name,
    inOrder([...script, ...branch, ...branch]),
    afterReplies({ 3: "sandbox", 6: "runner" }),
    { task: TESTED },
  );
  const killed = await run();
  expect(killed.code, killed.stderr).toBe(null);
  const [source] = await finish();
  expect([source.outcomes, source.reward], source.outcomes.join()).toEqual([
    ["sandbox_lost", "runner_lost", "completed"],
    1,
  ]);
  expect([answered().length, source.trained, source.trajectories.length]).toEqual([
    script.length,
    upTo(script.length),
    1,
  ]);

  const [, ...forks] = await finish("--fork", `${source.episode_id}:${FORK_AT}`, "-n", "2", "--concurrency", "1");
  expect(forks.map(({ outcomes, reward }) => [outcomes, reward])).toEqual(upTo(2).map(() => [["completed"], 1]));
  expect(forks.flatMap(({ trained }) => trained).sort((a, b) => a - b)).toEqual(
    upTo(2 * branch.length).map((at) => script.length + at),
  );
  expect(answered()).toHaveLength(script.length + 2 * branch.length);
  // A row's untrained start has the source's very ids, up to the last replayed reply.
  const { prompt, ids } = answered()[FORK_AT - 1];
  for (const { trajectories } of forks) {
    const [{ prompt_ids, response_ids }] = trajectories;
    expect([...prompt_ids, ...response_ids].slice(0, prompt.length + ids.length).join()).toBe(
      [...prompt, ...ids].join(),
    );
  }
});

test.for(among(DELEGATIONS))("%s resumes inside a sub-agent, and after it", async ([name, delegation]) => {
  const replies = 4 + delegation.length;
  const places = [
    (prompt) => !prompt.includes("Marker 4f9d2c") && prompt.includes("wc -l add.sh"),
    (_, n) => n === replies - 1,
  ];
  const killAt = (...call) => places[0]?.(...call) && places.shift() && "sandbox";
  const { finish, answered } = await prepareKills(name, delegating(name), killAt);
  const [{ outcomes, reward, trained, trajectories }] = await finish();
  expect([outcomes, reward], outcomes.join()).toEqual([["sandbox_lost", "sandbox_lost", "completed"], 1]);
  expect([answered().length, trained]).toEqual([replies, upTo(replies)]);
  expect(trajectories.map(({ kind }) => kind)).toEqual(["subagent", "main"]);
});

test.for(["codex"].filter(isChosen))(
  "%s goes on with a running command, whose id is another each time",
  async (name) => {
    const idIn = (prompt) => Number(prompt.match(/running with session ID (\d+)/)[1]);
    const type = (chars) => (prompt) =>
      toolCall("write_stdin", { session_id: idIn(prompt), chars, yield_time_ms: 2000 });
    const start = toolCall("exec_command", { cmd: "head -2 > add.sh", tty: true, yield_time_ms: 1000 });
    const policy = inOrder([start, type("#\n"), type("echo $(($1 + $2))\n"), ...AGENTS[name].ending]);
    const [{ outcomes, reward, trained }] = await (
      await prepareKills(name, policy, afterReplies({ 2: "sandbox" }))
    ).finish();
    expect([outcomes, reward, trained], outcomes.join()).toEqual([["sandbox_lost", "completed"], 1, upTo(4)]);
  },
);

test.for(among(WINDOWS))("%s resumes after a compaction", async ([name, contextLength]) => {
  let isDue = true;
  const killAt = (prompt) => {
    if (!isDue || !prompt.includes("echo after")) return undefined;
    isDue = false;
    return "sandbox";
  };
  const { finish, answered } = await prepareKills(name, filler(AGENTS[name], 7000), killAt, { contextLength });
  const [{ outcomes, reward, trained, trajectories }] = await finish();
  expect([outcomes, reward], outcomes.join()).toEqual([["sandbox_lost", "completed"], 1]);
  expect(trained).toEqual(upTo(answered().length));
  expect([...new Set(trajectories.map(({ kind }) => kind))]).toEqual(["branch", "compaction", "main"]);
});

test.for(EVERY)("%s starts afresh after another result, and after other files", async (each, { skip }) => {
  const [name, { shell, ending }] = each;
  skip(lacksSource(name), NO_SOURCE);
  const draw = "od -An -N8 -tu8 /dev/urandom";
  const lost = [draw, "true", `${draw} > seed.txt`, "true"].map(shell);
  const fresh = [shell(FIX), ...ending];
  const kills = afterReplies({ 2: "sandbox", 4: "sandbox" });
  const { finish } = await prepareKills(name, inOrder([...lost, ...fresh]), kills);
  const [{ outcomes, reward, trained }] = await finish();
  expect(outcomes, outcomes.join()).toEqual([
    "sandbox_lost",
    expect.stringMatching(/diverged at reply 2: the result of \w+ differs/),
    "sandbox_lost",
    expect.stringMatching(/diverged at reply 2: .*files differ.*seed\.txt/),
    "completed",
  ]);
  expect([reward, trained]).toEqual([1, fresh.map((_, at) => lost.length + at)]);
});
