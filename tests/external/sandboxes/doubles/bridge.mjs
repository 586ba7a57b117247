// Runs in a machine's network namespace, with the host's files. It joins ports in there to Unix sockets outside.
import { connect, createServer } from "node:net";

const listening = JSON.parse(process.argv[2]).map(
  ([from, to]) =>
    new Promise((resolve) => {
      createServer((near) => {
        const far = connect(to);
        near.on("error", () => far.destroy()).pipe(far);
        far.on("error", () => near.destroy()).pipe(near);
      }).listen(from, resolve);
    }),
);
await Promise.all(listening);
console.log("ready");
process.stdin.on("end", () => process.exit(0)).resume();
