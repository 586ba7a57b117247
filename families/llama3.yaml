# Llama 3: a call is bare JSON, so a reply that starts with a brace is held back until that closes.
detect: { has: <|start_header_id|> }
stop_tokens: [<|eot_id|>, <|eom_id|>]
turn_closers: [<|eot_id|>, <|eom_id|>]
reasoning_close: "\n</think>\n\n"
single_call: true
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    - { open: <|python_tag|>, repeats: true, content: json, arguments_key: [parameters, arguments] }
    - { open_pattern: '(?=\{)', at_start: true, content: json, arguments_key: [parameters, arguments] }
forced:
  required: '{"name":'
  named: '{"name": {json_name}, "parameters":'
written_calls: { each: '{"name": {json_name}, "parameters": {arguments}}', join: "\n" }
