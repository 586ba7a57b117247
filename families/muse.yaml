# Muse Glimmer and Spark: a reply is a series of messages. One to "self" is reasoning, and one to a tool holds XML-like calls.
detect: { has: "<atem:function_calls>" }
stop_tokens: <|eot|>
# The template's own end of turn does it.
reasoning_close: ""
fields:
  reasoning_content: { open: to=self<|message|>, close: <|eom|>, content_args: { strip: false } }
  content: { open: <|message|>, close: <|eom|>, content_args: { strip: false } }
  tool_calls:
    open_pattern: '(?:<\|message\|>\s*<atem:function_calls>\s*)?<atem:invoke name="(?P<name>[^"\n]+)">'
    close: "</atem:invoke>"
    ignore: ["</atem:function_calls>", <|eom|>]
    content: xml-inline
    content_args:
      tag_pattern: '<atem:parameter name="(?P<key>[^"\n]*)">(?P<value>.*?)</atem:parameter>(?=\s*(?:<atem:parameter |\Z))'
      strict: true
      slip_pattern: '(?m)^[ \t]*<atem:(?:parameter|invoke) name=|</atem:parameter>\s*\Z'
forced:
  required: "<|message|><atem:function_calls>\n<atem:invoke name=\""
  named: " to={name}<|message|><atem:function_calls>\n<atem:invoke name=\"{name}\">\n"
