"""Usage: with_pydantic_ai.py MODEL SHAPE < question"""

import sys

from pydantic_ai import Agent, NativeOutput
from shop import INSTRUCTIONS, Quote, get_price, multiply

model, shape = sys.argv[1:]
output_type = {"tools": str, "typed": Quote, "native": NativeOutput(Quote)}[shape]
agent = Agent(model, instructions=INSTRUCTIONS, tools=[get_price, multiply], output_type=output_type)
print(agent.run_sync(sys.stdin.read()).output)
