# For --custom-config-path. Paths are relative to where the rollout manager runs.
rollcage:
  tasks: configs/quickstart-tasks.jsonl
  agent: builtin
  max_turns: 5
  concurrency: 16
