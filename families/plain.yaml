# Any other model: chat and reasoning, with no tool calls.
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
