"""A server on the official Python SDK that a tool can keep busy: busy.py [PORT]."""

import sys
import time
from collections import Counter

from mcp.server.fastmcp import Context, FastMCP

port = int(sys.argv[1]) if len(sys.argv) > 1 else 0
server = FastMCP("busy", host="127.0.0.1", port=port, log_level="WARNING")
calls = Counter()


@server.tool()
def count(ctx: Context) -> int:
    """Returns how often this session has called it."""
    calls[ctx.session] += 1
    return calls[ctx.session]


@server.tool()
def work(seconds: int, started: str) -> str:
    """Creates the file `started`, and holds up the whole server, as any plain def does."""
    open(started, "w").close()
    time.sleep(seconds)
    return "done"


server.run("streamable-http" if port else "stdio")
