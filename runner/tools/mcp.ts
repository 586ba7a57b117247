// An episode's host tools over MCP's streamable HTTP transport, with no sessions and no server-sent events.
import { z } from "zod";
import { describeIssues } from "../../common/errors.js";
import { isRecord, tryParseObject } from "../../common/json.js";
import type { ToolCalls } from "./tool-calls.js";

export const MCP_ROUTE = "/mcp";
const MAX_REQUEST_BYTES = 256 * 1024;
/** The newest first. What we use of MCP is the same in all of them. */
const VERSIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const CODES = { invalidRequest: -32600, unknownMethod: -32601, invalidParams: -32602, internal: -32603 };

const object = z.custom<Record<string, unknown>>(isRecord, "must be an object");
const messageSchema = z.object({
  id: z.union([z.string(), z.number()]).optional(),
  method: z.string(),
  params: object.nullish(),
});
const callSchema = z.object({ name: z.string(), arguments: object.nullish() });

export interface McpReply {
  readonly status: number;
  readonly body?: unknown;
}

type Answer = { readonly result: unknown } | { readonly error: { readonly code: number; readonly message: string } };

const failure = (code: number, message: string): Answer => ({ error: { code, message } });
const refusal = (status: number, message: string): McpReply => ({
  status,
  body: { jsonrpc: "2.0", id: null, ...failure(CODES.invalidRequest, message) },
});

async function callTool(calls: ToolCalls, params: unknown, abandoned: AbortSignal): Promise<Answer> {
  const call = callSchema.safeParse(params);
  if (!call.success) return failure(CODES.invalidParams, describeIssues(call.error));
  const tool = calls.tools.find(({ name }) => name === call.data.name);
  if (!tool) return failure(CODES.invalidParams, `there is no tool ${call.data.name}`);
  const output = await calls.call(tool, call.data.arguments ?? {}, abandoned);
  if (output === null) return failure(CODES.internal, "the tool failed");
  const item =
    typeof output === "string"
      ? { type: "text", text: output }
      : { type: "image", mimeType: output.mediaType, data: output.bytes.toString("base64") };
  return { result: { content: [item] } };
}

async function answer(
  calls: ToolCalls,
  { method, params }: z.output<typeof messageSchema>,
  abandoned: AbortSignal,
): Promise<Answer> {
  switch (method) {
    case "initialize": {
      const protocolVersion = VERSIONS.find((version) => version === params?.protocolVersion) ?? VERSIONS[0];
      const serverInfo = { name: "rollcage", version: "1" };
      return { result: { protocolVersion, capabilities: { tools: {} }, serverInfo } };
    }
    case "ping":
      return { result: {} };
    case "tools/list": {
      const tools = calls.list().map(({ name, description, parameters }) => ({
        name,
        description,
        inputSchema: { ...parameters, type: "object" },
      }));
      return { result: { tools } };
    }
    case "tools/call":
      return callTool(calls, params, abandoned);
    default:
      return failure(CODES.unknownMethod, `there is no method ${method}`);
  }
}

export async function serveMcp(
  calls: ToolCalls,
  httpMethod: string,
  body: Buffer,
  abandoned: AbortSignal,
): Promise<McpReply> {
  if (httpMethod !== "POST") return refusal(405, "only POST is served");
  if (body.length > MAX_REQUEST_BYTES) return refusal(413, `the request is over ${MAX_REQUEST_BYTES} bytes`);
  const message = messageSchema.safeParse(tryParseObject(body.toString())).data;
  if (!message) return refusal(400, "the body must be one JSON-RPC request or notification, at most 64 levels deep");
  if (message.id === undefined) return { status: 202 };
  return { status: 200, body: { jsonrpc: "2.0", id: message.id, ...(await answer(calls, message, abandoned)) } };
}
