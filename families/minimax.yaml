# MiniMax-M2: one block of XML-like calls with untyped values.
detect: { has: <minimax:tool_call> }
stop_tokens: "[e~["
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    # Only the first call of a block has a token before it, so a later one is known by the call that it follows.
    open_pattern: '(?:<minimax:tool_call>|(?<=</invoke>))\s*<invoke name="(?P<name>[^"\n]+)">'
    close: </invoke>
    ignore: </minimax:tool_call>
    content: xml-inline
    content_args:
      tag_pattern: '<parameter name="(?P<key>[^"\n]*)">(?P<value>.*?)</parameter>(?=\s*(?:<parameter |\Z))'
      strict: true
      slip_pattern: '(?m)^[ \t]*<(?:parameter|invoke) name=|</parameter>\s*\Z'
forced:
  required: "\n<minimax:tool_call>\n<invoke name=\""
  named: "\n<minimax:tool_call>\n<invoke name=\"{name}\">\n"
