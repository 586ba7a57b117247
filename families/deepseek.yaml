# DeepSeek V3, R1 and V3.1. The bars and blocks in these markers are not ASCII.
detect: { has: <｜tool▁calls▁begin｜> }
stop_tokens: <｜end▁of▁sentence｜>
reasoning_close: "\n</think>\n\n"
fields:
  reasoning_content: { open: <think>, close: </think>, at_start: true }
  tool_calls:
    open: <｜tool▁call▁begin｜>
    close: <｜tool▁call▁end｜>
    ignore: [<｜tool▁calls▁begin｜>, <｜tool▁calls▁end｜>]
    # Before V3.1, the name comes after the separator and the arguments are fenced.
    body_pattern: 'function<｜tool▁sep｜>(?P<name>[^\n]*)\n```json(?P<content>.*)```|\s*(?P<name>\S+?)\s*<｜tool▁sep｜>(?P<content>.*)'
    content: json
forced:
  - has: "```json"
    required: <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>
    named: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n"
  - required: <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>
    named: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{name}<｜tool▁sep｜>"
