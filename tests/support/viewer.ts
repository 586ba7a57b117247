import { expect } from "vitest";
import { eventually, startCli } from "./cli.js";
import { ok } from "./gateway.js";
import { storeFlags } from "./stores.js";

/** A client for the viewer of the server at `url`. */
export function viewerAt(url, headers = {}) {
  const request = (topic, query = {}) => fetch(`${url}/view/api/${topic}?${new URLSearchParams(query)}`, { headers });
  return { url, request, ask: (topic, query) => ok(request(topic, query)) };
}

export async function startView(stores, flags = [], options = {}) {
  const server = startCli(["view", "--port", "0", ...storeFlags(...stores), ...flags], options);
  const [, port, key] = await eventually(
    () => server.printed.stderr.match(/is at http:\S+:(\d+)\/view\/#key=(\S+)\n/) ?? expect.fail(server.printed.stderr),
  );
  const url = `http://127.0.0.1:${port}`;
  return { ...server, ...viewerAt(url, { authorization: `Bearer ${key}` }), key, link: `${url}/view/#key=${key}` };
}
