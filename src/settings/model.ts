// The settings of what answers the agent: the model and its engine, or a gateway elsewhere, and how it samples.
import { z } from "zod";
import { LOGPROBS_MODES, samplingFields } from "../../common/api.js";
import { httpUrlSchema } from "../../common/http/url.js";
import { count, jsonObject, numeric, repeated, seconds, setting, text, toggle, topic } from "../../common/setting.js";
import { ENGINE_KINDS } from "../../gateway/engines/kinds.js";

export const DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct";

export const MODEL = {
  ...topic("The model", {
    model: setting(
      text.optional(),
      "NAME_OR_DIR",
      `a hub name or a folder (default with no --engine: ${DEFAULT_MODEL})`,
      { path: "if-present", essential: true },
    ),
    family: setting(
      text.optional(),
      "NAME_OR_FILE",
      "how the model writes reasoning and tool calls: a shipped family, or a YAML or JSON file (default: from its template)",
      { path: "if-yaml" },
    ),
    chat_template: setting(text.optional(), "FILE", "a Jinja template, in place of the model's own", {
      path: "always",
    }),
    template_args: setting(
      jsonObject.optional(),
      "JSON",
      `arguments for the template, such as {"enable_thinking": false}`,
    ),
    context_length: setting(count.optional(), "N", "the context window (default: the engine's, or the model's)"),
    reasoning_history: setting(
      z.enum(["keep", "template"]).default("keep"),
      "RULE",
      "keep earlier reasoning in the context, or follow the template",
    ),
    special_tokens: setting(
      z.enum(["text", "parse"]).default("text"),
      "RULE",
      "encode a special token spelled in a message as text, or parse it",
    ),
  }),
  ...topic("The engine", {
    engine: repeated(
      httpUrlSchema,
      "URL",
      "an inference server; repeat it for replicas (default: the embedded engine, on the CPU)",
      { essential: true },
    ),
    engine_kind: setting(
      z.enum([...ENGINE_KINDS, "openai"]).default("vllm"),
      "KIND",
      `the server's API: ${ENGINE_KINDS.join(", ")}, or openai for a hosted one with no tokens`,
    ),
    engine_model: setting(
      text.optional(),
      "NAME",
      "the name that the server serves the model under (default: its first)",
    ),
    engine_timeout: setting(seconds.default(1200), "SECONDS", "the longest silence from the server"),
    logprobs_mode: setting(
      z.enum(LOGPROBS_MODES).default("unknown"),
      "MODE",
      "the server's --logprobs-mode, to record with each row",
    ),
    prefix_cache: setting(
      z.enum(["salted", "flushed"]).default("salted"),
      "RULE",
      "salted: each weight update gets a new cache salt; flushed: your trainer empties the cache, so none is sent",
    ),
    routed_experts: toggle("record the experts that the engine chose for each token, for a trainer that replays them"),
    images: setting(
      z.enum(["shown", "placeholder"]).default("shown"),
      "RULE",
      "shown: a vision model sees images, if its engine takes them; placeholder: each becomes a line of text",
    ),
  }),
};

export const SHARDS = topic("Separate gateways", {
  gateway: repeated(httpUrlSchema, "URL", "a running gateway, in place of the model's flags; can be repeated"),
  gateway_timeout: setting(
    seconds.default(30),
    "SECONDS",
    "how long episodes wait for a --gateway that is down, or has missed a weight update",
  ),
});

const { temperature, top_p, top_k, max_tokens } = samplingFields;

export const SAMPLING = topic("Sampling and rows", {
  temperature: setting(numeric(temperature).default(1), "T", "sampling temperature"),
  top_p: setting(numeric(top_p).default(1), "P", "nucleus sampling"),
  top_k: setting(numeric(top_k).default(-1), "K", "top-k sampling; -1 is off"),
  max_tokens: setting(numeric(max_tokens).optional(), "N", "sampled tokens in one call (default: the room left)"),
  train_auxiliary: toggle("give rows to the calls that the preset labels auxiliary"),
});

export const EVAL_SAMPLING = topic("Sampling for evaluation", {
  eval_temperature: setting(numeric(temperature).optional(), "T", "--temperature for evaluation groups"),
  eval_top_p: setting(numeric(top_p).optional(), "P", "--top-p for evaluation groups"),
  eval_top_k: setting(numeric(top_k).optional(), "K", "--top-k for evaluation groups"),
  eval_max_tokens: setting(numeric(max_tokens).optional(), "N", "--max-tokens for evaluation groups"),
});
