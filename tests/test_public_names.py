import subprocess
import sys

import toolfleet

NAMES = """
AgentTool Approval ApprovalConflict ApprovalForbidden ApprovalNotFound ApprovalTerms AsyncBatch AsyncFleet
Batch BatchNotFound BatchStatus BatchTooLarge BatchUnfinished Call CallConflict CallCount CallFilter CallName
CallNotFound CallOutcome Deny Erasure Event File Fleet FleetFull FleetStatus FleetUnavailable FormatTooNew
FunctionTool Handled Image InvalidEdit KeyConflict MCPTool OpenAPITool Pause Permission PermissionNotFound
Registry Resolution Results RunContext Series SimilarCall Step Tool ToolAuth ToolAuthRequired ToolCallFailed
ToolCredential ToolError ToolOutput ToolResult ToolfleetError Vote adapt_tool as_headers celery_app
coerce_tools execute_tool_calls from_celery_task from_crewai_tool from_langchain_tool load_tools mcp_server
mcp_toolset openapi_toolset resolve_approval tool
"""


def test_the_public_names_are_pinned():
    assert toolfleet.__all__ == NAMES.split()
    assert all(getattr(toolfleet, name).__name__ == name for name in toolfleet.__all__)


def test_a_producer_and_the_cli_import_nothing_heavy():
    program = "import sys, toolfleet.cli; from toolfleet import Fleet; Fleet(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"celery", "pydantic", "httpx", "mcp", "starlette", "yaml", "fakeredis"} & set(loaded.split())
