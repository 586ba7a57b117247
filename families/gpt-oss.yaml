# gpt-oss: a reply is a series of messages, and each one's header says whether it is reasoning, text or a call.
detect: { has: [<|channel|>, <|call|>] }
stop_tokens: [<|return|>, <|call|>]
turn_closers: [<|return|>, <|call|>, <|end|>]
# The template's own end of message does it.
reasoning_close: ""
fields:
  reasoning_content:
    open_pattern: '<\|channel\|>\s*analysis(?:(?!to=|<\|end\|>).){0,200}?<\|message\|>'
    close: <|end|>
    content_args: { strip: false }
  content: { open: <|message|>, close: <|end|>, content_args: { strip: false } }
  tool_calls:
    # The recipient can stand before the channel or after it.
    open_pattern: 'to=(?:functions\.)?(?P<name>[^\s<]+)(?=[\s<])(?:(?!<\|end\|>).){0,200}?<\|message\|>'
    close_pattern: '<\|end\|>|\Z'
    content: json
forced:
  required: <|channel|>commentary to=functions
  named: "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
