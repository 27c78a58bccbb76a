"""A server on the official Python SDK whose tools have nested pydantic models, optional fields and enums."""

from datetime import date
from enum import Enum
from typing import Literal

from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel, Field

server = FastMCP("models", log_level="WARNING")


class Priority(str, Enum):
    low = "low"
    high = "high"


class Person(BaseModel):
    name: str
    email: str | None = None


class Story(BaseModel):
    title: str = Field(description="What is to be done.")
    priority: Priority = Priority.low
    points: int | None
    reviewer: str | None = "anybody"
    due: date | None = None
    owner: Person | None = None
    watchers: list[Person]
    hours: dict[str, float] = {}
    span: tuple[int, int] | None = None
    parts: list["Story"] = []


@server.tool()
def save_story(story: Story, mode: Literal["create", "update"] = "create", notify: bool | None = None) -> Story:
    return story


@server.tool()
def find_stories(ids: list[int], priority: Priority | None = None) -> list[Story]:
    return []


@server.tool()
def find_owner(story: int | str) -> Person | None:
    return None


server.run("stdio")
