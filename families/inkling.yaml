# Inkling: a reply is a series of messages, in each of which a token says what it holds.
detect: { has: <|content_invoke_tool_json|> }
stop_tokens: <|content_model_end_sampling|>
# The template's own end of message does it.
reasoning_close: ""
fields:
  reasoning_content: { open: <|content_thinking|>, close: <|end_message|>, content_args: { strip: false } }
  content: { open: <|content_text|>, close: <|end_message|>, content_args: { strip: false } }
  tool_calls:
    open: <|content_invoke_tool_json|>
    close: <|end_message|>
    repeats: true
    content: json
    arguments_key: args
forced:
  required: '<|content_invoke_tool_json|>{"name":'
  named: '{name}<|content_invoke_tool_json|>{"name":{json_name},"args":'
