import { expect, test } from "vitest";
import { AGENTS, chosen, FIX, INTERPRETERS, inOrder, PROMPT, playAgent, upTo } from "./support.js";

test.for(chosen)("%s fixes a bug in one exact row", async (name, { skip }) => {
  const { shell, ending, oneCallAtATime, source } = AGENTS[name];
  skip(name === "swe-agent" && !source, "SWE_AGENT_SOURCE does not name a checkout");
  const together = (...calls) => (oneCallAtATime ? calls : [calls.join("\n")]);
  const replies = [
    `I will look first.\n${shell("cat add.sh")}`,
    // The first call ends last, which some agents mirror in the order of the results.
    ...together(shell("sleep 1; echo slow-$((1 + 1))"), shell("echo quick-$((2 + 2))")),
    shell("echo holders=$(cat /proc/*/cmdline | grep -ac '4f9d2[c]')"),
    shell(
      "echo own=$(command -v python3 node | grep -c /agent/) leaked=$(env | grep -c -e ^PYTHONHOME -e ^LD_LIBRARY)",
    ),
    shell(FIX).replace('":"', '":   "'),
    shell("echo sum=$(sh add.sh 2 3)"),
    ...ending,
  ];

  // SWE-agent's tools run on the task's Python, where there is one.
  const played = await playAgent(name, inOrder(replies), { hidden: name === "swe-agent" ? [] : INTERPRETERS });
  expect([played.outcome, played.reward], played.why).toEqual(["completed", 1]);
  expect(played.chains, played.why).toEqual([["main", null, replies.length]]);
  expect(played.trained).toEqual(upTo(replies.length));
  expect(played.session.excluded).toEqual([]);
  expect(played.prompts[0]).toContain(PROMPT);
  expect(played.prompts.at(-1)).toMatch(/slow-2.*quick-4.*holders=0.*own=0 leaked=0.*sum=5/s);
  expect(played.warnings.filter(({ code }) => !/^(ignored_field|sampling_overridden)$/.test(code))).toEqual([]);
});
