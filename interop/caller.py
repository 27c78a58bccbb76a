"""Calls "greet" over and over with the real Python client, until its stdin closes: caller.py URL LEDGER FIRST_NUMBER."""

import asyncio
import itertools
import select
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

url, ledger, first_number = sys.argv[1:]
numbers, tokens = itertools.count(int(first_number)), itertools.count()


def is_stopping() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def with_new_token(request: httpx.Request) -> httpx.Request:
    request.headers["Authorization"] = f"Bearer user{first_number}/{next(tokens)}"
    return request


async def answer(_, params) -> ElicitResult:
    await asyncio.sleep(0.1)
    return ElicitResult(action="accept", content={"name": params.message})


async def use_one_session() -> None:
    async with (
        httpx.AsyncClient(auth=with_new_token, trust_env=False, timeout=60) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write, elicitation_callback=answer) as session,
    ):
        await session.initialize()
        await session.list_tools()  # or the SDK does that after the first call
        while not is_stopping():
            n = next(numbers)
            result = await session.call_tool("greet", {"n": n})
            assert result.content[0].text == f"hello {n}", result
            with open(ledger, "a") as file:
                file.write(f"answered {n}\n")


while not is_stopping():
    try:
        asyncio.run(use_one_session())
    except Exception as error:
        print(repr(error))
