# Qwen3-Coder, Qwen3.5 and later, and Nemotron 3: XML-like calls with untyped values.
detect: { has: [<tool_call>, <function=] }
stop_tokens: <|im_end|>
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <tool_call>
    close: </tool_call>
    body_pattern: '\s*<function=(?P<name>[^>\n]+)>(?P<content>.*)</function>'
    content: xml-inline
    content_args:
      # One newline on each side of a value is the format's. A closing tag counts only where no more of the value can follow.
      tag_pattern: '<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))'
      strict: true
      slip_pattern: '(?m)^</(?:parameter|function)>[ \t]*$|^[ \t]*<(?:parameter|function)=|</parameter>\s*$'
forced:
  required: "<tool_call>\n"
  named: "<tool_call>\n<function={name}>\n"
