// A server on the first TypeScript SDK, over stdio, whose tools are tasks that end in different ways.
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { InMemoryTaskStore } = require("@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js");

const capabilities = { tasks: { requests: { tools: { call: {} } } } };
const taskStore = new InMemoryTaskStore();
const server = new McpServer({ name: "tasks1", version: "1" }, { capabilities, taskStore });
const say = (text) => ({ content: [{ type: "text", text }] });
let started = 0;

// The pace is so slow that a call ends in time only if it heeds the notification of the task's end.
function addTask(name, end) {
  server.experimental.tasks.registerToolTask(name, {}, {
    async createTask({ taskStore, taskRequestedTtl }) {
      started++;
      const task = await taskStore.createTask({ ttl: taskRequestedTtl, pollInterval: 30000 });
      setTimeout(() => end(taskStore, task.taskId), 50);
      return { task };
    },
    getTask: ({ taskStore, taskId }) => taskStore.getTask(taskId),
    getTaskResult: ({ taskStore, taskId }) => taskStore.getTaskResult(taskId),
  });
}

addTask("succeed", (store, id) => store.storeTaskResult(id, "completed", say("paid")));
addTask("fail-by-status", (store, id) => store.updateTaskStatus(id, "failed", "the card was declined"));
addTask("fail-with-result", (store, id) => store.storeTaskResult(id, "failed", say("the card was declined")));
server.registerTool("ledger", {}, () => say(JSON.stringify({ started })));

process.stdin.on("end", () => process.exit());
server.connect(new StdioServerTransport());
