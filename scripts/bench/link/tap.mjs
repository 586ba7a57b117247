// Runs in a sandbox, between the agent and the tunnel. It passes every byte on, and notes the size of each request's body.
// Takes its own port, the tunnel's, and the file for the sizes, which it makes once it listens.
import { appendFileSync } from "node:fs";
import { connect, createServer } from "node:net";

const [port, tunnelPort, file] = process.argv.slice(2);

function noteBodies(socket) {
  let [head, bodyLeft] = ["", 0];
  socket.on("data", (bytes) => {
    head += bytes.toString("latin1", bodyLeft);
    bodyLeft = Math.max(bodyLeft - bytes.length, 0);
    for (let end = head.indexOf("\r\n\r\n"); end >= 0; end = head.indexOf("\r\n\r\n")) {
      const size = Number(head.slice(0, end).match(/^content-length: *(\d+)/im)?.[1] ?? 0);
      if (size > 0) appendFileSync(file, `${size}\n`);
      bodyLeft = Math.max(end + 4 + size - head.length, 0);
      head = head.slice(end + 4 + size);
    }
  });
}

createServer({ noDelay: true }, (agent) => {
  const tunnel = connect({ host: "127.0.0.1", port: Number(tunnelPort), noDelay: true });
  agent.on("error", () => tunnel.destroy());
  tunnel.on("error", () => agent.destroy());
  agent.pipe(tunnel).pipe(agent);
  noteBodies(agent);
}).listen(Number(port), "127.0.0.1", () => appendFileSync(file, ""));
