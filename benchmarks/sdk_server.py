"""A server on the `mcp` SDK, with one tool that does nothing."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("bench")


@server.tool()
async def s_tool_0() -> None:
    """Does nothing."""


server.run()
