# Mistral: after [TOOL_CALLS] comes a JSON list in older models, and a name with its arguments in newer ones.
detect: { has: "[TOOL_CALLS]" }
stop_tokens: </s>
fields:
  reasoning_content: { open: "[THINK]", close: "[/THINK]", at_start: true }
  tool_calls:
    - { open_pattern: '\[TOOL_CALLS\]\s*(?=\[)', content: json }
    - open_pattern: '\[TOOL_CALLS\]\s*(?P<name>[^\s\[{]+)\s*(?:\[CALL_ID\](?P<id>\w*))?(?:\[ARGS\]\s*)?(?=\{)'
      content: json
forced:
  - { lacks: "[ARGS]", required: "[TOOL_CALLS]", named: '[TOOL_CALLS][{"name": {json_name}, "arguments":' }
  - { has: "[CALL_ID]", required: "[TOOL_CALLS]", named: "[TOOL_CALLS]{name}[CALL_ID]" }
  - { required: "[TOOL_CALLS]", named: "[TOOL_CALLS]{name}[ARGS]" }
call_ids: { pattern: "[a-zA-Z0-9]{9}", otherwise: "{digest}", enforced: true }
