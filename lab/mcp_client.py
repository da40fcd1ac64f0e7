"""An MCP client that uses the official SDK.

Usage: mcp_client.py URL MODE HEADERS CALLS

HEADERS is a JSON object, and CALLS is a JSON array of [tool, arguments] pairs. The client prints the server's tool
names and the result of each call. The argument value `$key` is replaced by the most recently returned idempotency key.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, mode: str, headers: str, calls: str) -> None:
    async with (
        httpx2.AsyncClient(headers=json.loads(headers), timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results, key = [], None
        for tool, arguments in json.loads(calls):
            result = await client.call_tool(
                tool, {name: key if value == "$key" else value for name, value in arguments.items()}
            )
            content = result.structured_content or {}
            key = content.get("idempotency_key", key)
            results.append({**content, "is_error": result.is_error})
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(*sys.argv[1:]))
