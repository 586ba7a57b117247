// What can be told from the model's files alone.
import type { Model } from "../../../gateway/model/model.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said, TEXT_REPLY } from "../../../gateway/model/probes.js";
import { roundTrip } from "../../../gateway/model/round-trip.js";
import type { AssistantMessage, Message } from "../../../gateway/turn/types.js";
import { type Finding, findingsOf } from "./finding.js";

async function toolCalls(model: Model): Promise<Finding> {
  const found = findingsOf("Tool calls");
  const { family, template, supportsTools } = model;
  const trip = await roundTrip(model);
  if (trip.result === "misread" && family.forcedOpening)
    return found(
      "failed",
      `the family ${family.name} cannot read a call as the template writes it: ${JSON.stringify(trip.written)}`,
    );
  if (!template.rendersTools)
    return found("note", "the template does not show tools, so agents must do without; --chat-template can add them");
  if (!supportsTools)
    return found("warning", "the template shows tools, but its calls are in no known format, so they stay text");
  if (trip.result === "rejected") return found("failed", "the template shows tools, but rejects a call and its result");
  return trip.result === "read"
    ? found("ok", `the family ${family.name} reads back a call that the template writes`)
    : found("note", `the template writes no calls, so the family ${family.name} could not be confirmed`);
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

export async function checkTemplate(model: Model): Promise<Finding[]> {
  return [await toolCalls(model), extension(model), oldReasoning(model)];
}
