"""A server on the official Python SDK whose tool asks a question: asking.py [PORT]."""

import sys
from enum import Enum

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

port = int(sys.argv[1]) if len(sys.argv) > 1 else 0
server = FastMCP("asking", host="127.0.0.1", port=port, log_level="WARNING")


class Person(BaseModel):
    name: str


class Size(str, Enum):
    small = "S"
    large = "L"


class Order(BaseModel):
    size: Size
    reason: str | None
    note: str | None = None


@server.tool()
async def greet(ctx: Context) -> str:
    answer = await ctx.elicit("Who are you?", Person)
    return f"Name: {answer.data.name}"


@server.tool()
async def order(ctx: Context) -> str:
    answer = await ctx.session.elicit("What will it be?", Order.model_json_schema(), ctx.request_id)
    return Order.model_validate(answer.content).model_dump_json()


server.run("streamable-http" if port else "stdio")
