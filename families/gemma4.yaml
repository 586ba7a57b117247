# Gemma 4 and DiffusionGemma: JSON with bare keys, and a token in place of quotes. Some templates print None for null.
detect: { has: <|tool_call>call }
stop_tokens: [<turn|>, <|tool_response>]
reasoning_close: "\n<channel|>"
fields:
  reasoning_content: { open: <|channel>thought, close: <channel|> }
  tool_calls:
    open: <|tool_call>
    close: <tool_call|>
    body_pattern: 'call:(?P<name>[^\s{]+)(?P<content>.*)'
    content: json
    content_args: { string_delims: [['<|"|>', '<|"|>']], unquoted_keys: true, python_literals: true }
forced: { required: "<|tool_call>call:", named: "<|tool_call>call:{name}{" }
