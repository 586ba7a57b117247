"""Usage: with_agents_sdk.py SHAPE < question"""

import asyncio
import subprocess
import sys
from pathlib import Path

from agents import Agent, ApplyPatchTool, Runner, ShellTool, apply_diff, function_tool
from openai.types.responses import ResponseTextDeltaEvent
from shop import INSTRUCTIONS, Quote, get_price, multiply


def run_commands(request):
    outputs = [subprocess.getoutput(command) for command in request.data.action.commands]
    return "\n".join(outputs)


class Editor:
    def create_file(self, operation):
        Path(operation.path).write_text(apply_diff("", operation.diff, mode="create"))

    def update_file(self, operation):
        path = Path(operation.path)
        path.write_text(apply_diff(path.read_text(), operation.diff))

    def delete_file(self, operation):
        Path(operation.path).unlink()


sales = Agent(
    name="Sales",
    handoff_description="Knows the prices",
    instructions=INSTRUCTIONS,
    tools=[function_tool(get_price), function_tool(multiply)],
)
typed_sales = sales.clone(output_type=Quote)
support = Agent(name="Support", handoff_description="Handles complaints", instructions="Apologise.")

AGENTS = {
    "tools": sales,
    "streamed": sales,
    "pipeline": sales,
    "typed": typed_sales,
    "handoff": Agent(name="Triage", instructions="Choose who should answer.", handoffs=[sales, support]),
    "typed-handoff": Agent(name="Triage", instructions="Choose who should answer.", handoffs=[typed_sales, support]),
    "manager": Agent(
        name="Manager",
        instructions="Ask your colleague, and then answer.",
        tools=[sales.as_tool(tool_name="ask_sales", tool_description="Ask what an order costs")],
    ),
    "coder": Agent(
        name="Coder",
        instructions="Work in the current folder.",
        tools=[ShellTool(executor=run_commands), ApplyPatchTool(editor=Editor())],
    ),
}


async def main(shape, question):
    if shape == "pipeline":
        question = (await Runner.run(Agent(name="Clerk", instructions="Restate the order."), question)).final_output
    if shape != "streamed":
        print((await Runner.run(AGENTS[shape], question)).final_output)
        return
    async for event in Runner.run_streamed(AGENTS[shape], question).stream_events():
        if event.type == "raw_response_event" and isinstance(event.data, ResponseTextDeltaEvent):
            print(event.data.delta, end="", flush=True)


asyncio.run(main(sys.argv[1], sys.stdin.read()))
