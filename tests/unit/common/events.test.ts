import { expect, test } from "vitest";
import { eventReader } from "../../../common/http/client.js";

test("a stream's events are the same wherever it is cut, and only its first byte-order mark is dropped", () => {
  const bytes = Buffer.from("\uFEFFdata: é\n\ndata: \uFEFFb\n\ndata: [DONE]\n\n");
  for (let cut = 0; cut <= bytes.length; cut++)
    expect([bytes.subarray(0, cut), bytes.subarray(cut)].flatMap(eventReader())).toEqual(["é", "\uFEFFb"]);
});
