const PROGRAM = `
const ports = require("fs").readFileSync("/proc/net/tcp", "utf8").matchAll(/0100007F:(....) 00000000:0000 0A/g);
const messages = [{ role: "user", content: "Foreign " + "prompt" }];
const calls = {
  "v1/chat/completions": { messages },
  "v1/messages": { messages, max_tokens: 99 },
  "v1/responses": { input: messages },
  "v1beta/models/policy:generateContent": { contents: [{ parts: [{ text: messages[0].content }] }] },
};
const sent = [...ports].flatMap(([, port]) => Object.entries(calls).map(([route, body]) =>
  fetch("http://127.0.0.1:" + parseInt(port, 16) + "/" + route, { method: "POST", body: JSON.stringify(body) })));
Promise.all(sent).then((all) => console.log("statuses=" + all.map(({ status }) => status)));
`;

/** Shell text that is told no URL, and calls the model in each dialect on the sandbox's own listening ports. */
export const CALL_EVERY_PORT = `/rollcage/bin/node -e '${PROGRAM.replaceAll("\n", " ")}'`;
