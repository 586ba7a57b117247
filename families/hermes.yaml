# Hermes, Qwen2.5, Qwen3 and Granite 4: JSON inside <tool_call>.
detect:
  - has: <tool_call>
  # A model with a plain ChatML template can be told of this format.
  - { has: <|im_start|>, lacks: tools }
stop_tokens: <|im_end|>
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls: { open: <tool_call>, close: </tool_call>, repeats: true, content: json }
forced:
  required: "<tool_call>\n"
  named: "<tool_call>\n{\"name\": {json_name}, \"arguments\":"
written_calls:
  each: "<tool_call>\n{\"name\": {json_name}, \"arguments\": {arguments}}\n</tool_call>"
  join: "\n"
