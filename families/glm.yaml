# GLM-4.5 and later: keys and untyped values. A reply ends with the next role's opener.
detect: { has: [<tool_call>, <arg_key>] }
stop_tokens: [<|user|>, <|observation|>]
starts_with_newline: true
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <tool_call>
    close: </tool_call>
    body_pattern: '\s*(?P<name>[^\s<{]+)(?P<content>.*)'
    content: xml-inline
    content_args:
      tag_pattern: '<arg_key>(?P<key>[^<]*)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>(?=\s*(?:<arg_key>|\Z))'
      strict: true
      slip_pattern: '</arg_key>\s*<arg_value>|</arg_value>\s*\Z'
# GLM-4.7 dropped the newlines.
forced:
  - has: '\n<tool_call>'
    after: <|assistant|>
    required: "\n<think></think>\n<tool_call>"
    named: "\n<think></think>\n<tool_call>{name}\n"
  - { has: '\n<tool_call>', required: "\n<tool_call>", named: "\n<tool_call>{name}\n" }
  - { after: <|assistant|>, required: <think></think><tool_call>, named: "<think></think><tool_call>{name}" }
  - { required: <tool_call>, named: "<tool_call>{name}" }
