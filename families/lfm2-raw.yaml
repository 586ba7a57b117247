# The LFM2.5 models whose templates put a string between quotes as it is, with no escapes.
detect: { has: <|tool_call_start|> }
stop_tokens: <|im_end|>
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <|tool_call_start|>
    close: <|tool_call_end|>
    content: python-call-list
    content_args: { raw_strings: true }
forced: { required: "<|tool_call_start|>[", named: "<|tool_call_start|>[{name}(" }
