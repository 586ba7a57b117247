# LFM2 and LFM2.5: a list of calls in Python's notation.
detect:
  - has: <|tool_call_start|>
  - has: [<|im_start|>, "List of tools: "]
stop_tokens: <|im_end|>
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <|tool_call_start|>
    close: <|tool_call_end|>
    content: python-call-list
forced: { required: "<|tool_call_start|>[", named: "<|tool_call_start|>[{name}(" }
written_calls: { all: "<|tool_call_start|>[{calls}]<|tool_call_end|>", each: "{name}({keywords})", join: ", " }
