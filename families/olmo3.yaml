# OLMo 3 Instruct: calls in Python's notation, one on each line.
detect: { has: [<function_calls>, <functions>] }
stop_tokens: <|im_end|>
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls: { open: <function_calls>, close: </function_calls>, content: python-call-list }
forced: { required: <function_calls>, named: "<function_calls>{name}(" }
