import { expect, onTestFinished } from "vitest";
import { log } from "../../common/log.js";

/** Until the test ends, hands this process's log entries to `listener` too. */
export function onLog(listener) {
  const before = log.sink;
  log.sink = (entry) => {
    if (before.isTests) before(entry);
    listener(entry);
  };
  log.sink.isTests = true;
  onTestFinished(() => {
    log.sink = before;
  });
}

/** The messages logged at that level from now on. */
export function logged(level) {
  const messages = [];
  onLog((entry) => entry.level === level && messages.push(entry.message));
  return messages;
}

export const failOnLog = (text) => onLog(({ message }) => expect(message).not.toContain(text));
