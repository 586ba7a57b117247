// What can be told from the model's files alone.
import type { GatewayInfo } from "../../../common/api.js";
import type { Model } from "../../../gateway/model/model.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said, TEXT_REPLY } from "../../../gateway/model/probes.js";
import { roundTrip } from "../../../gateway/model/round-trip.js";
import type { AssistantMessage, Message } from "../../../gateway/turn/types.js";
import type { ModelConfig } from "../../settings/commands.js";
import { type Finding, findingsOf, type Level } from "./finding.js";

export const TOOL_CALLS = "Tool calls";

type FamilyConfig = Pick<ModelConfig, "family">;

interface ToolSupport {
  readonly finding: Finding;
  readonly noTools?: GatewayInfo["no_tools"];
}

/** Whether the model can call tools. Each cause ends with the way round it. */
export async function toolSupport(model: Model, config: FamilyConfig): Promise<ToolSupport> {
  const found = findingsOf(TOOL_CALLS);
  const lacking = (level: Level, cause: string): ToolSupport => ({
    finding: found(level, cause),
    noTools: { cause, chat_only: level === "note" },
  });
  const { family, template, supportsTools } = model;
  const trip = await roundTrip(model);
  if (trip.result === "misread" && family.readsCalls)
    return lacking(
      "failed",
      `the family ${family.name} cannot read a call as the template writes it: ${JSON.stringify(trip.written)}; give another --family`,
    );
  if (!template.rendersTools)
    return lacking("note", "the model's template does not show tools; --chat-template can give one that does");
  if (!family.readsCalls && config.family !== undefined)
    return lacking("note", `the family ${family.name} reads no calls; give the model's own --family`);
  if (!supportsTools)
    return lacking(
      "warning",
      "the model's calls are in no known format, so they stay text; --family can name one, or a file that describes it",
    );
  if (trip.result === "rejected")
    return lacking(
      "failed",
      "the model's template shows tools, but rejects a call and its result; give another --chat-template",
    );
  return {
    finding:
      trip.result === "read"
        ? found("ok", `the family ${family.name} reads back a call that the template writes`)
        : found(
            "note",
            `the template writes no calls, so the family ${family.name} could not be confirmed; a trial with --agent builtin tries it`,
          ),
  };
}

function oldReasoning({ template, reasoningHistory }: Model): Finding {
  const found = findingsOf("Old reasoning");
  const shows = (reply: AssistantMessage, next: Message): boolean =>
    template
      .trial([said("user"), { ...reply, reasoning: MARK.reasoning }, next], PROBE_TOOLS)
      ?.includes(MARK.reasoning) ?? false;
  const call = callingReply({});
  if (shows(TEXT_REPLY, said("user"))) return found("ok", "the template keeps it");
  const drops = shows(call, resultFor(call))
    ? "the template drops it at each message from the user"
    : "the template never shows it";
  return found(
    "note",
    reasoningHistory === "keep"
      ? `${drops}. Rollcage keeps any that is sampled, for one row; --reasoning-history template follows the template`
      : `${drops}, and a new row starts each time that it is dropped`,
  );
}

function extension({ seams, supportsTools }: Model): Finding {
  const found = findingsOf("Rows");
  const extendsAfter = (reply: AssistantMessage, next: Message): boolean => {
    try {
      const following = {
        system: { role: "system", content: "Be brief." } as const,
        messages: [next],
        tools: supportsTools ? PROBE_TOOLS : [],
        templateArgs: {},
      };
      return seams.afterReply(reply, following, new Date()) !== null;
    } catch {
      return false;
    }
  };
  const call = callingReply({});
  const breaks = [
    ...(extendsAfter(TEXT_REPLY, { role: "user", content: "Go on." }) ? [] : ["message from the user"]),
    ...(!supportsTools || extendsAfter(call, resultFor(call)) ? [] : ["tool result"]),
  ];
  return breaks.length === 0
    ? found("ok", "the template only appends, so a conversation is one row")
    : found("warning", `the template rewrites earlier turns, so a new row starts at each ${breaks.join(" and each ")}`);
}

export async function checkTemplate(model: Model, config: FamilyConfig): Promise<Finding[]> {
  return [(await toolSupport(model, config)).finding, extension(model), oldReasoning(model)];
}
