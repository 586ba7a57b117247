// Uses node:http, because fetch gives up on a reply after 300 seconds.
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod/mini";
import { orNothing } from "../system/or-nothing.js";
import { type Content, imagePart } from "./content.js";

const RETRY_DELAYS_MS = [250, 1000, 3000];

export const replySchema = z.looseObject({
  content: z.nullish(z.string()),
  tool_calls: z.nullish(
    z.array(z.looseObject({ id: z.string(), function: z.object({ name: z.string(), arguments: z.string() }) })),
  ),
});
export type Reply = z.output<typeof replySchema>;

const completionSchema = z.object({ choices: z.tuple([z.object({ message: replySchema })]) });
const refusalSchema = z.object({ error: z.object({ code: z.string(), message: z.string() }) });
const modelsSchema = z.object({ data: z.array(z.object({ supports_tools: z.optional(z.boolean()) })) });

export class Refusal extends Error {
  constructor(
    message: string,
    readonly reason?: z.output<typeof refusalSchema>["error"],
  ) {
    super(message);
  }
}

async function send(url: URL, body?: unknown): Promise<unknown> {
  const headers = { "content-type": "application/json" };
  const outgoing = request(url, { method: body ? "POST" : "GET", headers, agent: false });
  outgoing.end(body ? JSON.stringify(body) : undefined);
  const [response] = (await once(outgoing, "response")) as [IncomingMessage];
  const { statusCode = 0 } = response;
  const answer = await text(response);
  if (statusCode === 200) return JSON.parse(answer);
  const message = `HTTP ${statusCode}: ${answer}`;
  if (statusCode >= 500 || statusCode === 429) throw new Error(message);
  throw new Refusal(
    message,
    orNothing(() => refusalSchema.parse(JSON.parse(answer)).error),
  );
}

const toolOutputSchema = z.union([
  z.object({ text: z.string() }),
  z.object({ mimeType: z.string(), data: z.string() }),
]);
const toolReplySchema = z.union([
  z.object({ result: z.object({ content: z.tuple([toolOutputSchema]) }) }),
  z.object({ error: z.object({ message: z.string() }) }),
]);

/** Never tried again, since a tool can change something. The link delivers a call once, even across a cut. */
export async function callHostTool(mcpUrl: string, name: string, args: unknown): Promise<Content> {
  const request = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } };
  const reply = toolReplySchema.parse(await send(new URL(mcpUrl), request));
  if ("error" in reply) throw new Error(reply.error.message);
  const [output] = reply.result.content;
  return "text" in output ? output.text : [imagePart(output.mimeType, output.data)];
}

export class ModelClient {
  constructor(private readonly baseUrl: string) {}

  /** An endpoint that does not say is taken to have native tool calls. */
  async supportsTools(): Promise<boolean> {
    const models = await this.call("/models").catch((error: unknown) => {
      if (!(error instanceof Refusal)) throw error;
    });
    return modelsSchema.safeParse(models).data?.data[0]?.supports_tools ?? true;
  }

  async chat(messages: readonly unknown[], tools?: readonly unknown[]): Promise<Reply> {
    return completionSchema.parse(await this.call("/chat/completions", { model: "policy", messages, tools })).choices[0]
      .message;
  }

  private async call(route: string, body?: unknown): Promise<unknown> {
    const url = new URL(this.baseUrl);
    url.pathname = url.pathname.replace(/\/$/, "") + route;
    for (const delay of RETRY_DELAYS_MS) {
      try {
        return await send(url, body);
      } catch (error) {
        if (error instanceof Refusal) throw error;
        await sleep(delay);
      }
    }
    return send(url, body);
  }
}
