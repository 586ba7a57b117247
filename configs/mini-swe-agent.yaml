# mini-swe-agent, unmodified, on the ten bundled tasks, with a small real model on the CPU.
tasks: quickstart-tasks.jsonl
model: HuggingFaceTB/SmolLM2-360M-Instruct
context_length: 4096
agent: mini-swe-agent
temperature: 0.7
max_tokens: 128
max_turns: 4
agent_timeout: 120
concurrency: 2
