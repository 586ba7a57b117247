import { Agent } from "undici";
import { z } from "zod";
import { ERROR_HEADER } from "../../common/api.js";
import type { Silence } from "../../common/async.js";
import { checkedReply, HttpClient, HttpError } from "../../common/http/client.js";
import { tryParseJson } from "../../common/json.js";
import { errorBodySchema } from "../gateways/client.js";
import {
  type Ending,
  type Joining,
  type Order,
  ordersSchema,
  type Renewal,
  type Report,
  type Welcome,
  welcomeSchema,
} from "./protocol.js";

const MAX_WORDS_CHARS = 4000;
const CONNECTIONS = 4;

/** The service itself has said no, and would again. What a proxy says in its absence is no refusal. */
export class ServiceRefusal extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** All that a runner knows of its service. Each call is one try, which only its signal bounds. */
export class ServiceClient {
  private readonly http: HttpClient;
  /** A busy service is slow to accept a connection, so renewals keep one to themselves. */
  private readonly renewals: HttpClient;

  constructor(url: string, adminKey: string) {
    const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, connections: CONNECTIONS });
    this.http = new HttpClient(url, { key: adminKey, dispatcher });
    this.renewals = new HttpClient(url, { key: adminKey });
  }

  get address(): string {
    return this.http.address;
  }

  join(joining: Joining, signal: AbortSignal): Promise<Welcome> {
    return this.post("join", joining, welcomeSchema, signal);
  }

  /** A large task can take longer to come than the silence allows, as long as it keeps coming. */
  async renew(renewal: Renewal, silence: Pick<Silence, "signal" | "heard">): Promise<Order[]> {
    return (await this.post("renew", renewal, ordersSchema, silence.signal, () => silence.heard())).orders;
  }

  async report(report: Report, signal: AbortSignal): Promise<void> {
    await this.post("report", report, z.object({}), signal);
  }

  async end(ending: Ending, signal: AbortSignal): Promise<void> {
    await this.post("end", ending, z.object({}), signal);
  }

  async close(): Promise<void> {
    await Promise.all([this.http.close(), this.renewals.close()]);
  }

  private async post<T>(
    name: string,
    body: object,
    schema: z.ZodType<T>,
    signal: AbortSignal,
    onChunk?: () => void,
  ): Promise<T> {
    const call = { route: `/runners/${name}`, body: JSON.stringify(body), signal };
    const reply = await (name === "join" || name === "renew" ? this.renewals : this.http).open(call);
    const { statusCode: status, headers } = reply;
    const chunks: Buffer[] = [];
    for await (const chunk of reply.body) {
      chunks.push(chunk);
      onChunk?.();
    }
    const text = Buffer.concat(chunks).toString();
    const value = tryParseJson(text);
    if (status === 200) return checkedReply(schema, value);
    const words = this.http.excerpt(errorBodySchema.safeParse(value).data?.error.message ?? text, MAX_WORDS_CHARS);
    // A proxy's limit on a body stands too.
    const code = status === 413 ? "request_too_large" : headers[ERROR_HEADER];
    if (code && status < 500) throw new ServiceRefusal(String(code), words);
    throw new HttpError(`HTTP ${status}: ${this.http.excerpt(words)}`, status);
  }
}
