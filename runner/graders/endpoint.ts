import { Agent } from "undici";
import { messageOf } from "../../common/errors.js";
import { type Call, HttpClient, type Reply } from "../../common/http/client.js";
import { HIDDEN_IN_GRADE, redact } from "../../common/secrets.js";

/** A server that grades. Its key and its query stay out of all that is logged. */
export class Endpoint extends HttpClient {
  constructor(
    url: string,
    private readonly key?: string,
  ) {
    // A connection for each request, since a kept one can close under a request that is not safe to repeat.
    const dispatcher = new Agent({ pipelining: 0, headersTimeout: 0, bodyTimeout: 0 });
    super(url, { key, hiddenAs: HIDDEN_IN_GRADE, dispatcher });
  }

  /** Rejects unless the server answers. */
  send(call: Call & { readonly maxBytes: number }): Promise<Reply> {
    return this.read(call, call.maxBytes).catch((error: unknown) => {
      throw this.fault("did not answer", messageOf(error));
    });
  }

  withoutKey(text: string): string {
    return redact(text, [this.key], HIDDEN_IN_GRADE);
  }

  /** `said` is text from outside, which can repeat a secret. */
  fault(what: string, said = ""): Error {
    return new Error(`${this.address} ${what}${said && `: ${this.excerpt(said)}`}`);
  }
}
