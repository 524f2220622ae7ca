"""Uses Stepwell through the official MCP client, and prints what it saw."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


async def converse(transport):
    async with Client(transport) as client:

        async def call(name, /, **arguments):
            result = await client.call_tool(name, arguments)
            text = result.content[0].text
            return {"toolError": text} if result.is_error else json.loads(text)

        seen = {"tools": {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}}
        seen["workflows"] = await call("list_workflows")
        seen["faulty"] = await call("run_workflow", name="hello")
        seen["hello"] = await call("run_workflow", workflow="hello", input={"name": "Ada"})
        if "id" in seen["hello"]:
            source = "await step.waitForSignal('go'); await step.sleep('nap', '1h')"
            run = (await call("run_workflow", workflow="evaluate", input=source, wait="0s"))["id"]
            await call("signal_run", runId=run, signal="go", body=7)
            while (await call("get_run", runId=run, wait="50ms")).get("waitingStep") != "nap":
                pass
            await call("cancel_run", runId=run, reason="enough")
            seen["cancelled"] = await call("get_run", runId=run, wait="30s")
            seen["steps"] = await call("get_steps", runId=run)
            seen["listed"] = await call("list_runs", workflow="evaluate", limit=1)
        return seen


if sys.argv[1] == "http":
    http = create_mcp_http_client({"Authorization": f"Bearer {os.environ['STEPWELL_API_KEY']}"})
    chosen = streamable_http_client(f"{os.environ['STEPWELL_URL']}/mcp", http_client=http)
else:
    chosen = stdio_client(StdioServerParameters(command=sys.argv[2], args=["mcp"], env=dict(os.environ)))
print(json.dumps(asyncio.run(converse(chosen))))
