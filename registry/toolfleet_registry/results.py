"""Results, and the messages that hand them back to each provider."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

from toolfleet_registry.context import StateChanges, apply_changes
from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tool_result import Status as Status
from toolfleet_registry.tool_result import ToolResult as ToolResult


class Results(Sequence[ToolResult]):
    """A batch's results in call order, and its `state` after the successful calls' changes."""

    __slots__ = ("_results", "batch_id", "changes", "state")

    def __init__(
        self, results: list[ToolResult], state: dict[str, Any], changes: list[StateChanges], batch_id: str
    ) -> None:
        self._results = results
        self.state = state
        self.changes = changes
        self.batch_id = batch_id
        apply_changes(state, *changes)

    @overload
    def __getitem__(self, index: int) -> ToolResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[ToolResult]: ...
    def __getitem__(self, index: int | slice) -> ToolResult | list[ToolResult]:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[ToolResult]:
        return iter(self._results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results | list) and self._results == list(other)

    def __repr__(self) -> str:
        return f"Results({self._results!r})"

    def to_dicts(self) -> list[dict[str, Any]]:
        """Plain dicts, as a chord's body gets them."""
        return [result.to_dict() for result in self]

    def to_openai(self) -> list[dict[str, Any]]:
        """Messages for OpenAI's Chat Completions API."""
        return [{"role": "tool", "tool_call_id": result.id, "content": result.content} for result in self]

    def to_responses(self) -> list[dict[str, Any]]:
        """Input items for OpenAI's Responses API."""
        return [{"type": "function_call_output", "call_id": r.id, "output": r.content} for r in self]

    def to_anthropic(self) -> list[dict[str, Any]]:
        """One user message for Anthropic's Messages API, in a list."""
        blocks = [
            {"type": "tool_result", "tool_use_id": r.id, "content": r.content, "is_error": not r.ok}
            for r in self
        ]
        return [{"role": "user", "content": blocks}] if blocks else []

    def to_gemini(self) -> list[dict[str, Any]]:
        """One user turn for Gemini's `contents`, in a list."""
        parts = []
        for result in self:
            answer = {"name": result.name, "response": {"output" if result.ok else "error": result.content}}
            parts.append({"functionResponse": {"id": result.id, **answer} if result.id else answer})
        return [{"role": "user", "parts": parts}] if parts else []


class ToolCallFailed(ToolfleetError):
    """Raised by `tool_error_mode="raise"` where the tool's own exception is not at hand."""

    def __init__(self, result: ToolResult) -> None:
        super().__init__(f"{result.name}: {result.content}")
        self.result = result


class ToolCallTimedOut(ToolCallFailed, TimeoutError):
    """The failure was a timeout."""
