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
      `the policy model, as a Hugging Face name or a folder (default: ${DEFAULT_MODEL}, if there is no --engine)`,
      { path: "if-present", essential: true },
    ),
    family: setting(
      text.optional(),
      "NAME_OR_FILE",
      "how the model writes reasoning and tool calls: a built-in family's name, or a YAML or JSON file (default: detected from its chat template)",
      { path: "if-yaml" },
    ),
    chat_template: setting(text.optional(), "FILE", "a Jinja chat template, in place of the model's own", {
      path: "always",
    }),
    template_args: setting(
      jsonObject.optional(),
      "JSON",
      `arguments for the chat template, such as {"enable_thinking": false}`,
    ),
    context_length: setting(
      count.optional(),
      "N",
      "the context window, in tokens (default: the engine's, or the model's)",
    ),
    reasoning_history: setting(
      z.enum(["keep", "template"]).default("keep"),
      "RULE",
      "what becomes of earlier turns' reasoning: keep leaves it in the context, and template drops it where the chat template does",
    ),
    special_tokens: setting(
      z.enum(["text", "parse"]).default("text"),
      "RULE",
      "how a special token that a message spells out is encoded: text as ordinary characters, or parse as the token itself",
    ),
  }),
  ...topic("The engine", {
    engine: repeated(
      httpUrlSchema,
      "URL",
      "the URL of an inference server, such as vLLM; repeat it for replicas (default: the embedded engine, on the CPU)",
      { essential: true },
    ),
    engine_kind: setting(
      z.enum([...ENGINE_KINDS, "openai"]).default("vllm"),
      "KIND",
      `the server's API: ${ENGINE_KINDS.join(", ")}, or openai for a hosted API, which gives no token ids`,
    ),
    engine_model: setting(
      text.optional(),
      "NAME",
      "the name that the server serves the model under (default: its first)",
    ),
    engine_timeout: setting(seconds.default(1200), "SECONDS", "how long the server can be silent before a call fails"),
    logprobs_mode: setting(
      z.enum(LOGPROBS_MODES).default("unknown"),
      "MODE",
      `what the server's own --logprobs-mode is, to record with each row: ${LOGPROBS_MODES.join(", ")}`,
    ),
    prefix_cache: setting(
      z.enum(["salted", "flushed"]).default("salted"),
      "RULE",
      "how the engine's prefix cache is kept from outliving a weight update: salted sends a new cache salt after each, and flushed sends none, since your trainer empties the cache",
    ),
    routed_experts: toggle("record the experts that the engine chose for each token, for a trainer that replays them"),
    images: setting(
      z.enum(["shown", "placeholder"]).default("shown"),
      "RULE",
      "what becomes of images: shown gives them to a vision model whose engine takes them, and placeholder turns each into a line of text",
    ),
  }),
};

export const SHARDS = topic("Separate gateways", {
  gateway: repeated(
    httpUrlSchema,
    "URL",
    "a running `serve --gateway-only` to use, in place of the model's and the engine's flags; repeat it for shards",
  ),
  gateway_timeout: setting(
    seconds.default(30),
    "SECONDS",
    "how long episodes wait for a --gateway that is down, or has missed a weight update",
  ),
});

const { temperature, top_p, top_k, max_tokens } = samplingFields;

export const SAMPLING = topic("Sampling and rows", {
  temperature: setting(numeric(temperature).default(1), "T", "the sampling temperature"),
  top_p: setting(numeric(top_p).default(1), "P", "the probability mass that nucleus sampling keeps; 1 is off"),
  top_k: setting(numeric(top_k).default(-1), "K", "sample among the K likeliest tokens; -1 is off"),
  max_tokens: setting(
    numeric(max_tokens).optional(),
    "N",
    "the most tokens sampled in one call (default: the room left in the context window)",
  ),
  train_auxiliary: toggle("also train on the calls that the preset labels auxiliary, such as those for a title"),
});

export const EVAL_SAMPLING = topic("Sampling for evaluation", {
  eval_temperature: setting(
    numeric(temperature).optional(),
    "T",
    "the temperature for evaluation groups (default: --temperature)",
  ),
  eval_top_p: setting(numeric(top_p).optional(), "P", "top-p for evaluation groups (default: --top-p)"),
  eval_top_k: setting(numeric(top_k).optional(), "K", "top-k for evaluation groups (default: --top-k)"),
  eval_max_tokens: setting(
    numeric(max_tokens).optional(),
    "N",
    "the most tokens in one call of an evaluation group (default: --max-tokens)",
  ),
});
