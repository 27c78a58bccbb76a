// Calls "greet" over and over with a real TypeScript client, until its stdin closes:
// node caller.cjs URL LEDGER FIRST_NUMBER VERSION. The version "first" stands for the first SDK.
const { appendFileSync } = require("node:fs");

const [url, ledger, firstNumber, version] = process.argv.slice(2);
const sdk = version === "first"
  ? {
      ...require("@modelcontextprotocol/sdk/client/index.js"),
      ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
      elicit: require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema,
    }
  : { ...require("@modelcontextprotocol/client"), elicit: "elicitation/create" };

let tokens = 0;
function fetchWithNewToken(input, init) {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer user${firstNumber}/${tokens++}`);
  return fetch(input, { ...init, headers });
}

async function connect() {
  const versionNegotiation = { mode: version === "2026-07-28" ? { pin: version } : "legacy" };
  const client = new sdk.Client({ name: "caller", version: "1" }, { capabilities: { elicitation: {} }, versionNegotiation });
  client.setRequestHandler(sdk.elicit, async (request) => {
    await new Promise((resolve) => setTimeout(resolve, 100));
    return { action: "accept", content: { name: request.params.message } };
  });
  await client.connect(new sdk.StreamableHTTPClientTransport(new URL(url), { fetch: fetchWithNewToken }));
  return client;
}

async function main() {
  let stopping = false;
  process.stdin.on("end", () => (stopping = true)).resume();
  for (let n = Number(firstNumber), client; !stopping; n++) {
    try {
      client ??= await connect();
      const result = await client.callTool({ name: "greet", arguments: { n } });
      if (result.content[0].text !== `hello ${n}`) throw new Error(JSON.stringify(result));
      appendFileSync(ledger, `answered ${n}\n`);
    } catch (error) {
      console.log(n, error.message);
      await client?.close();
      client = undefined;
    }
  }
  process.exit(0);
}

main();
