"""An MCP client that keeps a note through `lastspoke mcp`, and finds it again.

python examples/frameworks/with_mcp.py   # with the `mcp` extra
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters

ARGUMENTS = ["-m", "lastspoke", "--db", "waiter.db", "mcp", "--user", "me", "--keywords-only"]


async def main() -> None:
    async with Client(StdioServerParameters(command=sys.executable, args=ARGUMENTS)) as client:
        await client.call_tool("remember", {"text": "Is allergic to walnuts"})
        found = await client.call_tool("recall", {"query": "Allergic to anything?"})
        print(found.content[0].text)


if __name__ == "__main__":
    asyncio.run(main())
