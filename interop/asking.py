"""A server on the official Python SDK whose tool asks a question: asking.py [PORT]."""

import sys

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

port = int(sys.argv[1]) if len(sys.argv) > 1 else 0
server = FastMCP("asking", host="127.0.0.1", port=port, log_level="WARNING")


class Person(BaseModel):
    name: str


@server.tool()
async def greet(ctx: Context) -> str:
    answer = await ctx.elicit("Who are you?", Person)
    return f"Name: {answer.data.name}"


server.run("streamable-http" if port else "stdio")
