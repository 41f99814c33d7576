"""An agent that registers a server's tools only while they match the lock. Run it from this repository's root."""

import asyncio
import sys

from mcp import Client, MCPError, StdioServerParameters

import mcplock


async def main() -> int:
    notes = StdioServerParameters(command=sys.executable, args=["mcplock/demo/server.py", *sys.argv[1:]])
    async with Client(mcplock.guarded("notes", notes, strict=True)) as client:
        try:
            tools = (await client.list_tools()).tools
        except MCPError as refusal:
            print(refusal)
            return 1
        print("registered:", ", ".join(tool.name for tool in tools))
        result = await client.call_tool("read_note", {"id": "welcome"})
        print(result.content[0].text)
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
