# Seed-OSS: Qwen's XML-like calls between its own tokens, with no newlines around a value.
detect: { has: <seed:tool_call> }
stop_tokens: <seed:eos>
fields:
  reasoning_content: { open: <seed:think>, close: </seed:think>, at_start: true }
  tool_calls:
    open: <seed:tool_call>
    close: </seed:tool_call>
    body_pattern: '\s*<function=(?P<name>[^>\n]+)>(?P<content>.*)</function>'
    content: xml-inline
    content_args:
      tag_pattern: '<parameter=(?P<key>[^>\n]+)>(?P<value>.*?)</parameter>(?=\s*(?:<parameter=|\Z))'
      strict: true
      slip_pattern: '(?m)^</(?:parameter|function)>[ \t]*$|^[ \t]*<(?:parameter|function)=|</parameter>\s*\Z'
forced:
  required: "<seed:tool_call>\n"
  named: "<seed:tool_call>\n<function={name}>\n"
