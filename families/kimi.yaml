# Kimi K2. A call's name is only in its id, functions.NAME:INDEX, which the result's header repeats.
detect: { has: <|tool_calls_section_begin|> }
stop_tokens: <|im_end|>
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <|tool_call_begin|>
    close: <|tool_call_end|>
    ignore: [<|tool_calls_section_begin|>, <|tool_calls_section_end|>]
    body_pattern: '\s*(?P<id>(?:functions\.)?(?P<name>\S+?):\d+)\s*<\|tool_call_argument_begin\|>(?P<content>.*)'
    content: json
forced:
  required: <|tool_calls_section_begin|><|tool_call_begin|>
  named: "<|tool_calls_section_begin|><|tool_call_begin|>functions.{name}:"
call_ids: { pattern: 'functions\..+:\d+', otherwise: "functions.{name}:{index}" }
