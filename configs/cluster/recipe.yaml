# yaml-language-server: $schema=../recipe.schema.json
# For the service, the runners and the gateways alike. The manifests add the addresses, the stores and the sidecar's image.
model: Qwen/Qwen3-8B
engine: http://vllm:8000
logprobs_mode: processed_logprobs
tasks: /app/configs/quickstart-tasks.jsonl
# builtin, or the PRESET that the image was built with.
agent: builtin
sandbox: kubernetes
image: python:3.12-slim
n: 8
max_tokens: 4096
max_turns: 30
concurrency: 32
# A gateway's new pod has a new address, which the cluster's DNS can take 30 seconds to give. Its sessions wait, and go on.
gateway_timeout: 120
log_format: json
