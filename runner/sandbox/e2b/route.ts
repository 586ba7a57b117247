// The way from this machine to a sandbox's supervisor, through the service's proxy.
import { Sandbox } from "@e2b/code-interpreter";
import { CreationRefused, WEBSOCKET_PORT } from "../remote/backend.js";

export interface Route {
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
}

/** A subclass, since the SDK keeps envd's token and its own settings to itself. */
export class RoutedSandbox extends Sandbox {
  /** envd publishes every listener, the agent's relay too, so a proxy that lets strangers in is refused. */
  async privateRoute(signal: AbortSignal): Promise<Route> {
    const url = this.connectionConfig.sandboxUrl || `https://${this.getHost(WEBSOCKET_PORT)}`;
    const headers = { "e2b-sandbox-id": this.sandboxId, "e2b-sandbox-port": String(WEBSOCKET_PORT) };
    if (this.trafficAccessToken)
      return { url, headers: { ...headers, "e2b-traffic-access-token": this.trafficAccessToken } };

    // Tencent's proxy wants envd's token on every port instead.
    const { status, body } = await fetch(url, { headers, signal, redirect: "manual" });
    await body?.cancel();
    if (!this.envdAccessToken || (status !== 401 && status !== 403))
      throw new CreationRefused("the service gave no traffic token, and leaves the sandbox's ports open to the public");
    return { url, headers: { ...headers, "x-access-token": this.envdAccessToken } };
  }
}
