// The least that a proxy does: it parses each body, passes it on, and keeps nothing. A stream of events passes
// unread. Takes the engine's URL.
import { Agent, createServer, request } from "node:http";

const target = new URL("/v1/chat/completions", process.argv[2]);
const agent = new Agent({ keepAlive: true });

function passOn(answer, to) {
  if (answer.headers["content-type"] === "text/event-stream") answer.pipe(to);
  else whole(answer, (reply) => to.end(reply));
}

function whole(stream, then) {
  const parts = [];
  stream.on("data", (part) => parts.push(part)).on("end", () => then(Buffer.concat(parts)));
}

const server = createServer({ keepAliveTimeout: 600_000 }, (from, to) =>
  whole(from, (body) => {
    const forwarded = request(target, { method: "POST", agent }, (answer) => passOn(answer, to));
    forwarded.end(JSON.stringify(JSON.parse(body)));
  }),
).listen(0, "127.0.0.1", () => console.error(`Serving on http://127.0.0.1:${server.address().port}`));
