// Serves the group as JSON with each row's routes as one flat list of numbers, a form that Rollcage does not have.
// It holds the rows already, so its time leaves out the store's.
import { createServer } from "node:http";
import { MSGPACK_TYPE, readMessagePack } from "../../../dist/common/http/encodings.js";

const headers = { authorization: `Bearer ${process.env.ROLLCAGE_ADMIN_KEY}`, accept: MSGPACK_TYPE };
const reply = await fetch(`${process.argv[2]}/rollouts/receive`, { method: "POST", headers, body: '{"ids":["g"]}' });
const [{ episodes }] = readMessagePack(new Uint8Array(await reply.arrayBuffer())).groups;

const server = createServer((_, response) => {
  for (const [at, { trajectories }] of episodes.entries()) {
    const [{ routed_experts: routes, ...row }] = trajectories;
    const list = new Array(routes.data.length);
    for (let place = 0; place < list.length; place++) list[place] = routes.data[place];
    response.write((at === 0 ? "[" : ",") + JSON.stringify({ ...row, routed_experts: { ...routes, data: list } }));
  }
  response.end("]", () => server.close().closeIdleConnections());
}).listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
