import { onTestFinished } from "vitest";
import { Endpoint } from "../../runner/graders/endpoint.js";
import { nemoGymFormat } from "../../runner/loaders/formats/nemo-gym.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { NO_VERIFIERS } from "./verifiers.js";

const tool = (name, properties) => ({
  type: "function",
  name,
  description: "",
  strict: true,
  parameters: { type: "object", properties, required: Object.keys(properties) },
});

/** A row for Gym's counter example. */
export const counterRow = (start, a, b, params) => ({
  responses_create_params: {
    input: [{ role: "user", content: `Raise the counter by ${a}, and again by ${b}.` }],
    tools: [tool("increment_counter", { count: { type: "integer" } }), tool("get_counter_value", {})],
    ...params,
  },
  initial_count: start,
  expected_count: start + a + b,
});

export const taskOfRow = (row) => taskSchema.parse(nemoGymFormat.convert(row));

export function verifiersAt(url) {
  const endpoint = new Endpoint(url);
  onTestFinished(() => endpoint.close());
  return { ...NO_VERIFIERS, resourcesServers: new Map([[null, endpoint]]) };
}
