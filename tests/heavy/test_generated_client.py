"""A TypeScript client that is generated from the OpenAPI document has real types."""

import json
import subprocess

from toolfleet.gateway.app import OPERATIONS
from toolfleet.gateway.openapi import describe

PACKAGES = ["openapi-typescript@7.13.0", "typescript@5.9"]
PROGRAM = """
import type { components } from "./api";
type Schemas = components["schemas"];

export const batches: Schemas["NewBatch"][] = [
  { calls: [{ name: "refund", arguments: { amount: 1 } }], state: { cart: ["kettle"] } },
  { calls: [{ id: "c", type: "function", function: { name: "refund", arguments: "{}" } }] },
  { calls: [{ type: "tool_use", id: "c", name: "refund", input: { amount: 1 } }] },
  { calls: [{ toolUse: { toolUseId: "c", name: "refund", input: {} } }] },
  { calls: { role: "assistant", content: [] } },
  // @ts-expect-error A call needs its name.
  { calls: [{ nam: "refund" }] },
  // @ts-expect-error
  { calls: [], timeout: "soon" },
];
export const edit: Schemas["Decision"] = { decision: "approve", arguments: { amount: 1 } };

export function read(batch: Schemas["Batch"], approval: Schemas["Approval"]) {
  const result = batch.results![0];
  const attempts: number = result.attempts;
  const cart = batch.state!.cart;
  // @ts-expect-error A value in the state is unknown, which `never` would pass for.
  const text: string = cart;
  // @ts-expect-error There is no such status.
  const failed = result.status === "failed";
  return [attempts, text, failed, approval.arguments.amount, result.media.map((each) => each.media_type)];
}
"""


def test_calls_state_and_results_are_typed(program, tmp_path):
    (tmp_path / "openapi.json").write_text(json.dumps(describe(OPERATIONS), default=list))
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "client.ts").write_text(PROGRAM)
    tools = tmp_path / "node_modules/.bin"
    for command in (
        [program("npm"), "install", "--no-audit", "--no-fund", *PACKAGES],
        [tools / "openapi-typescript", "openapi.json", "--output", "api.ts"],
        [tools / "tsc", "--strict", "--noEmit", "--skipLibCheck", "client.ts"],
    ):
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
