# Laguna: GLM's calls, in turns that end with a tag.
detect: { has: [</assistant>, <arg_key>] }
stop_tokens: </assistant>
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
forced: { required: <tool_call>, named: "<tool_call>{name}" }
