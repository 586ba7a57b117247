# mini-swe-agent with prompts short enough for a very small model, which would only repeat the usual ones.
extends: mini-swe-agent
files:
  .config/mini-swe-agent/overrides.yaml: |
    agent:
      system_template: You operate a Linux shell. Reply with one command, in a ```bash block.
      instance_template: "{{task}}"
    model:
      observation_template: |
        {{output.output[-1000:]}}
        If the task is complete, run: echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT
      format_error_template: Reply with exactly one command, in a ```bash block.
