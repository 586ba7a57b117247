"""Usage: with_langgraph.py MODEL SHAPE < question"""

import sys

from langchain.agents import create_agent
from langgraph.prebuilt import create_react_agent
from shop import INSTRUCTIONS, Quote, get_price, multiply

model, shape = sys.argv[1:]
tools = [get_price, multiply]
response_format = Quote if shape.endswith("typed") else None
if shape.startswith("prebuilt"):
    agent = create_react_agent(model, tools, prompt=INSTRUCTIONS, response_format=response_format)
else:
    agent = create_agent(model, tools, system_prompt=INSTRUCTIONS, response_format=response_format)

state = agent.invoke({"messages": [{"role": "user", "content": sys.stdin.read()}]})
print(state["structured_response"] if response_format else state["messages"][-1].text)
