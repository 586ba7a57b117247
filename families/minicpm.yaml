# MiniCPM5: XML with untyped values. One that holds markup or a line break stands in a CDATA block.
detect: { has: [<function name=, <param name=] }
stop_tokens: <|im_end|>
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <function name=
    close: </function>
    body_pattern: '"(?P<name>[^"\n]+)">(?P<content>.*)'
    content: xml-inline
    content_args:
      tag_pattern: '<param name="(?P<key>[^"\n]*)">(?:<!\[CDATA\[(?P<value>.*?)\]\]>|(?P<value>[^<]*(?:<(?!/?param|!\[CDATA)[^<]*)*))</param>'
      strict: true
      slip_pattern: '</param>\s*<param name="[^"\n]*"><!\[CDATA\['
forced: { required: '<function name="', named: '<function name="{name}">' }
