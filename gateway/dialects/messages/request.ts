// Lowers an Anthropic Messages request to the one message form.
import { type Validate, validate } from "../../../common/http/body.js";
import { ApiError } from "../../../common/http/errors.js";
import type { Memory, ModelCall, ToolChoice } from "../../turn/types.js";
import type { Recall } from "../dialect.js";
import type { ReadImage } from "../images.js";
import { withImpliedPrefill } from "../implied-prefill.js";
import { Lowering } from "../lowering.js";
import { History } from "./history.js";
import { type MessagesRequest, messageSchema, requestSchema, threadSchema } from "./schema.js";
import { ToolSet } from "./tools.js";

const REQUEST_FIELDS = Object.keys(requestSchema.shape);

/**
 * A request that continues a thread has only its new messages, and no system prompt or tools. The SDKs' tool runners
 * send these by default, and answer this error by sending the whole conversation.
 */
export class ThreadNotFound extends ApiError {
  constructor() {
    super("invalid_request", "thread: no thread is kept here, so send the whole conversation");
  }
}

function toToolChoice({ tool_choice: choice }: MessagesRequest, tools: ToolSet): ToolChoice {
  if (choice?.type !== "tool") return choice?.type === "any" ? "required" : (choice?.type ?? "auto");
  tools.load(choice.name);
  return { name: choice.name };
}

function toEffort({ thinking, output_config: config }: MessagesRequest, history: History): string | undefined {
  if (thinking?.type === "disabled") return "none";
  return history.effort ?? config?.effort ?? (thinking ? "auto" : undefined);
}

export function readMessagesRequest(
  body: unknown,
  recall: Recall,
  check: Validate,
  readImage?: ReadImage,
  memory?: Memory,
): { request: MessagesRequest; call: ModelCall; tools: ToolSet } {
  if (validate(threadSchema, body).thread?.type === "continue") throw new ThreadNotFound();
  const request = check(requestSchema, body);
  const lowering = new Lowering(readImage, memory);
  lowering.account(body as object, REQUEST_FIELDS);
  lowering.account(request.thinking, ["type"], "thinking.");
  lowering.account(request.output_config, ["format", "effort"], "output_config.");
  if (request.thinking?.type === "between_tools") lowering.ignore("thinking.type");
  if (request.resumption) lowering.ignore("resumption");
  if (request.mcp_servers?.length) lowering.ignoreTool("mcp_servers");

  const tools = new ToolSet(request.tools ?? [], lowering);
  const history = new History(tools, lowering);
  history.addSystemPrompt(request.system);
  history.addAll(request.messages, (item, at) => check(messageSchema, item, ["messages", at]));
  const toolChoice = toToolChoice(request, tools);
  const format = request.output_config?.format ?? request.output_format;
  const parts = {
    model: request.model,
    messages: history.messages,
    tools: tools.offered,
    toolChoice,
    singleCall: request.tool_choice?.disable_parallel_tool_use || undefined,
    maxTokens: request.max_tokens,
    stop: request.stop_sequences,
    outputFormat: format ? { schema: format.schema } : undefined,
    reasoningEffort: toEffort(request, history),
  };
  const call = lowering.finish(withImpliedPrefill(parts, recall, lowering));
  return { request, call, tools };
}
