"""A server on the official Python SDK, over stdio, whose tools require a task and fail."""

import json

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

server = Server("tasks")
server.experimental.enable_tasks()
started = 0


@server.list_tools()
async def list_tools() -> list[types.Tool]:
    schema, required = {"type": "object"}, types.ToolExecution(taskSupport="required")
    return [
        types.Tool(name="fail-at-once", inputSchema=schema, execution=required),
        types.Tool(name="fail-as-task", inputSchema=schema, execution=required),
        types.Tool(name="ledger", inputSchema=schema),
    ]


async def charge(_task=None):
    global started
    started += 1
    raise RuntimeError("the card was declined")


@server.call_tool()
async def call_tool(name: str, _arguments: dict):
    if name == "ledger":
        return [types.TextContent(type="text", text=json.dumps({"started": started}))]
    if name == "fail-at-once":  # the SDK lets a plain call get this far too
        await charge()
    return await server.request_context.experimental.run_task(charge)


async def main():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


anyio.run(main)
