// The official TypeScript clients, driven by a test. Each line in is [action, ...arguments], and each line
// out is {result} or {error}.
import { createInterface } from "node:readline";
import * as current from "@modelcontextprotocol/client";
import * as currentStdio from "@modelcontextprotocol/client/stdio";
import { createTaskSessionFromClient, resultFromTaskOutcome } from "@modelcontextprotocol/ext-tasks/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const clientInfo = { name: "test", version: "1" };
const protocolVersion = "2026-07-28";
const kits = {
  1: { Client, StdioClientTransport, StreamableHTTPClientTransport },
  2: { ...current, ...currentStdio },
};
let client, server, execution;
let onTools;
const toolsCame = new Promise((resolve) => (onTools = resolve));

// The extension's package leaves it to its host to send these requests.
async function rawDispatch(request) {
  const headers = {
    ...server.headers,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
    "mcp-protocol-version": protocolVersion,
    "mcp-method": request.method,
    "mcp-name": request.params.taskId ?? request.params.name,
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, ...request });
  const { result, error } = await (await fetch(server.url, { method: "POST", headers, body })).json();
  return error ? { kind: "error", error } : { kind: "result", result };
}

const actions = {
  async connect(major, where) {
    const kit = kits[major];
    const onChanged = (_, tools) => tools?.length && onTools(tools);
    server = where;
    client = new kit.Client(clientInfo, { listChanged: { tools: { onChanged } }, versionNegotiation: { mode: "auto" } });
    await client.connect(
      server.url
        ? new kit.StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: server.headers } })
        : new kit.StdioClientTransport(server),
    );
    return client.getProtocolEra?.() ?? "legacy";
  },
  list: async () => (await client.listTools()).tools,
  toolsFromNotice: () => toolsCame,
  call: (name, args) => client.callTool({ name, arguments: args }),
  async startTask(name, args) {
    const v2RequestFraming = { protocolVersion, clientInfo, clientCapabilities: {} };
    const session = createTaskSessionFromClient(client, { endpointId: "fleet", rawDispatch, v2RequestFraming });
    execution = await session.callTool(name, args);
    return execution.kind;
  },
  finishTask: async () => resultFromTaskOutcome((await execution.settle()).outcome),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...args] = JSON.parse(line);
  const answer = await actions[action](...args).then((result) => ({ result }), (error) => ({ error: error.stack }));
  console.log(JSON.stringify(answer));
}
await client?.close();
process.exit();
