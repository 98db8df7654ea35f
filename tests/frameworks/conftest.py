import agents
import pytest
from pydantic_ai import models


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    monkeypatch.setattr(models, "ALLOW_MODEL_REQUESTS", False)
    agents.set_tracing_disabled(True)
