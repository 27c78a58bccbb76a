// A server on the second TypeScript SDK whose tool asks a question: node asking.cjs [PORT]
const { createServer } = require("node:http");
const { toNodeHandler } = require("@modelcontextprotocol/node");
const { McpServer, acceptedContent, createMcpHandler, inputRequired } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { z } = require("zod");

const person = z.object({ name: z.string() });

function newServer() {
  const server = new McpServer({ name: "asking", version: "1" });
  server.registerTool("greet", { inputSchema: z.object({}) }, (_, ctx) => {
    const answer = acceptedContent(ctx.mcpReq.inputResponses, "who", person);
    if (answer) return { content: [{ type: "text", text: `Name: ${answer.name}` }] };
    return inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who are you?", requestedSchema: person }) } });
  });
  return server;
}

const port = process.argv[2];
if (port) {
  createServer(toNodeHandler(createMcpHandler(newServer))).listen(port, "127.0.0.1");
} else {
  serveStdio(newServer);
}
