// The MCP server in the packages that npm_registry.py publishes. It reads its tools from tools.json beside it.
const fs = require("fs");
const manifest = require("./package.json");
const tools = require("./tools.json");

function versionOf(name) {
  try {
    return require(`${name}/package.json`).version;
  } catch {
    return null;
  }
}

const names = Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies });
const facts = {
  name: manifest.name,
  version: manifest.version,
  dependencies: Object.fromEntries(names.map((name) => [name, versionOf(name)])),
  file: __filename,
  pid: process.pid,
};
names.filter(versionOf).forEach((name) => require(name));
if (process.env.STARTS_FILE) fs.appendFileSync(process.env.STARTS_FILE, `${JSON.stringify(facts)}\n`);

const whoami = () => ({ ...facts, program: process.argv[1], argv: process.argv.slice(2), cwd: process.cwd(), env: process.env });
const methods = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "fixture", version: "1" } }),
  ping: () => ({}),
  "tools/list": () => ({ tools }),
  "tools/call": () => ({ content: [{ type: "text", text: JSON.stringify(whoami()) }] }),
};

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  if (id === undefined || !method) return;
  const reply = methods[method] ? { result: methods[method]() } : { error: { code: -32601, message: "Method not found" } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...reply })}\n`);
});
