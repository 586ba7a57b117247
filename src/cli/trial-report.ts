// The table on the trial episode of `check`: how the agent used the model.
import type { Trajectory } from "../../common/api.js";
import type { AgentTrial } from "../commands/check.js";
import { tally } from "./summary.js";
import type { Row } from "./terminal.js";

const LOG_LINES = 15;
const LINE_CHARS = 300;
const IGNORED = ["ignored_field", "ignored_tool", "sampling_overridden"];

function describeChain({ kind, num_turns, response_mask, branch_reason, branch_detail }: Trajectory): string {
  const size = `${kind}: ${num_turns} turns, ${response_mask.filter(Boolean).length} trained tokens`;
  return branch_reason ? `${size}\n  ${branch_reason}: ${branch_detail}` : size;
}

export function trialReport({ agent, result, problems, misfit }: AgentTrial): Row[] {
  const { outcome, reward, detail, session, calls, warnings, logs } = result;
  const counted = (wanted: (code: string) => boolean, name: (warning: (typeof warnings)[number]) => string): string =>
    warnings
      .filter(({ code }) => wanted(code))
      .map((warning) => `${name(warning)} (${warning.count})`)
      .join(", ");
  const ignored = (code: string): string =>
    counted(
      (each) => each === code,
      (warning) => warning.detail,
    );
  const logEnd = (logs.agent ?? logs.setup ?? "").trim().split("\n").slice(-LOG_LINES);

  const lines: Row[] = [
    ["Agent", agent],
    ["Outcome", `${outcome}, ${reward === null ? "no reward" : `reward ${reward}`}: ${detail}`],
    ["Calls", tally(Object.entries(calls)) || "none"],
    ["Tool calls", misfit ? `failed: ${misfit}` : ""],
    ["Chains", session?.trajectories.map(describeChain).join("\n") || "none"],
    ["Tokens left out", tally(session?.excluded.map(({ reason, tokens }) => [reason, tokens]) ?? [])],
    ["Ignored fields", ignored("ignored_field") || "none"],
    ["Ignored tools", ignored("ignored_tool")],
    ["Ignored sampling", ignored("sampling_overridden")],
    [
      "Warnings",
      counted(
        (code) => !IGNORED.includes(code),
        (warning) => `${warning.code}: ${warning.detail}`,
      ),
    ],
    ["Audit", problems ? problems.join("\n") || "passed" : "not run, since the gateway's store holds the evidence"],
    ["End of the log", outcome === "completed" ? "" : logEnd.map((line) => line.slice(0, LINE_CHARS)).join("\n")],
  ];
  return lines.filter(([, text]) => text);
}
