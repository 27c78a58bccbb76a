// A server on the second TypeScript SDK whose tool is a task: node tasks2.cjs [PORT]
const { createServer } = require("node:http");
const { toNodeHandler } = require("@modelcontextprotocol/node");
const { McpServer, createMcpHandler, inputRequired } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { InMemoryTaskStore, TasksExtension } = require("@modelcontextprotocol/server/ext/tasks");
const { z } = require("zod");

const store = new InMemoryTaskStore();
const ledger = { started: 0, cancelled: 0 };
const say = (text) => ({ content: [{ type: "text", text }] });

async function research(task, { topic, ambiguous }) {
  task.signal.addEventListener("abort", () => ledger.cancelled++);
  await task.status("Gathering sources");
  await new Promise((resolve) => setTimeout(resolve, 2000));
  if (ambiguous) {
    const requestedSchema = z.object({ interpretation: z.string() });
    const answers = await task.requireInput({ which: inputRequired.elicit({ message: "Which one?", requestedSchema }) });
    topic += ` (${answers.which.content.interpretation})`;
  }
  await task.complete(say(`Report: ${topic}`));
}

function newServer() {
  const tasks = new TasksExtension(store, { defaultPollIntervalMs: 200 });
  const server = new McpServer({ name: "tasks", version: "1" }, { extensions: [tasks] });
  const inputSchema = z.object({ topic: z.string(), ambiguous: z.boolean() });
  server.registerTool("research", { inputSchema }, async (args, ctx) => {
    const handle = await tasks.create(ctx);
    ledger.started++;
    research(store.handle(handle.taskId), args).catch(() => {});
    return handle;
  });
  server.registerTool("ledger", { inputSchema: z.object({}) }, () => say(JSON.stringify(ledger)));
  return server;
}

if (process.argv[2]) {
  createServer(toNodeHandler(createMcpHandler(newServer))).listen(process.argv[2], "127.0.0.1");
} else {
  serveStdio(newServer);
}
