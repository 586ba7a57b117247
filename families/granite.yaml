# Granite 3: a JSON list of calls, which small models also write with another marker or none.
detect: { has: [<|start_of_role|>, <|tool_call|>] }
stop_tokens: <|end_of_text|>
fields:
  reasoning_content:
    - { open: <think>, close: </think>, at_start: true }
    # Granite 3.2 marks its reasoning with words.
    - open_pattern: "Here(?: is|'s) my thought process:"
      close_pattern: "Here(?: is|'s) my response:"
      at_start: true
  content:
    - {}
    - { open_pattern: '(?<=</think>\s{0,8})<response>', close: </response> }
  tool_calls:
    - { open: [<|tool_call|>, <tool_call>], ignore: </tool_call>, content: json }
    - { open_pattern: '(?=\[\s*\{)', at_start: true, content: json }
forced:
  required: '<|tool_call|>[{"name":'
  named: '<|tool_call|>[{"name": {json_name}, "arguments":'
written_calls: { all: "<|tool_call|>[{calls}]", each: '{"name": {json_name}, "arguments": {arguments}}', join: ", " }
