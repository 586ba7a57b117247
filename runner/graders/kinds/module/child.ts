// The program that runs a user's module, in a process of its own.
import { pathToFileURL } from "node:url";
import { messageOf } from "../../../../common/errors.js";
import type { VerifierInput } from "../../verifier-io.js";
import type { FromModule, Ran, ToModule } from "./parent.js";

const waiting: ((ran: Ran) => void)[] = [];

const send = (message: FromModule): void => void process.send?.(message);

const run = (command: unknown, options?: object): Promise<Ran> =>
  new Promise((resolve) => send({ type: "run", id: waiting.push(resolve) - 1, request: { ...options, command } }));

async function grade(path: string, input: VerifierInput | null): Promise<void> {
  const { default: grader } = await import(pathToFileURL(path).href);
  if (typeof grader !== "function") throw new Error("its default export must be a function");
  send({ type: "result", result: input && (await grader({ ...input, run })) });
}

process.on("message", (message: ToModule) => {
  if (message.type === "ran") waiting[message.id]?.(message.ran);
  else grade(message.path, message.input).catch((error: unknown) => send({ type: "error", message: messageOf(error) }));
});
// It leads a process group, which must not outlive a runner that was killed.
process.on("disconnect", () => process.kill(-process.pid, "SIGKILL"));
