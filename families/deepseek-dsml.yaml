# DeepSeek V3.2 and later: DSML, in which each value says whether it is a string. V4.1 put a space before the tags' names.
detect: { has: ｜DSML｜ }
stop_tokens: <｜end▁of▁sentence｜>
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open_pattern: '<｜DSML｜ ?invoke name="(?P<name>[^"\n]+)">'
    close_pattern: "</｜DSML｜ ?invoke>"
    ignore:
      - <｜DSML｜ calls>
      - </｜DSML｜ calls>
      - <｜DSML｜function_calls>
      - </｜DSML｜function_calls>
      - <｜DSML｜tool_calls>
      - </｜DSML｜tool_calls>
    content: xml-inline
    content_args:
      tag_pattern: '<｜DSML｜ ?parameter name="(?P<key>[^"\n]*)" string="(?P<string>true|false)">(?P<value>.*?)</｜DSML｜ ?parameter>(?=\s*(?:<｜DSML｜ ?parameter |\Z))'
      value_parser_by: { group: string, parsers: { "false": { name: json } } }
      strict: true
      slip_pattern: '<｜DSML｜ ?(?:parameter|invoke) name=|</｜DSML｜ ?parameter>\s*\Z'
forced:
  - has: " calls>"
    required: "\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\""
    named: "\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"{name}\">\n"
  - has: function_calls>
    required: "\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\""
    named: "\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"{name}\">\n"
  - required: "\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\""
    named: "\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"{name}\">\n"
