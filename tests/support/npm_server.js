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

// A call's arguments may ask for more: to `write` files beside this one (null deletes), `read` some, or `load` packages.
const beside = (name) => require("path").join(__dirname, name);
function write(files) {
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(require("path").dirname(beside(name)), { recursive: true });
    if (text === null) fs.rmSync(beside(name), { recursive: true });
    else fs.writeFileSync(beside(name), text);
  }
}
const read = (name) => (fs.existsSync(beside(name)) ? fs.readFileSync(beside(name), "utf8") : null);
const tryBoth = (name) => [async () => require(name), () => import(name)].map((load) => load().then(() => "loaded", (error) => error.code));
async function act({ write: files = {}, read: names = [], load = [], open = [] }) {
  write(files);
  open.forEach((name) => fs.openSync(beside(name), "r+"));
  return { read: names.map(read), loaded: await Promise.all(load.flatMap(tryBoth)) };
}
facts.found = (process.env.READ_AT_START || "").split(" ").filter(Boolean).map(read);
if (process.env.TITLE) process.title = process.env.TITLE;
write(JSON.parse(process.env.WRITE_AT_START || "{}"));
// In a sandbox that fails, and it goes on.
try {
  if (process.env.STARTS_FILE) fs.appendFileSync(process.env.STARTS_FILE, `${JSON.stringify(facts)}\n`);
} catch {}

const whoami = () => ({ ...facts, program: process.argv[1], argv: process.argv.slice(2), cwd: process.cwd(), env: process.env });
const methods = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "fixture", version: "1" } }),
  ping: () => ({}),
  "tools/list": () => ({ tools }),
  "tools/call": async (params) => ({
    content: [{ type: "text", text: JSON.stringify({ ...whoami(), ...(await act(params?.arguments ?? {})) }) }],
  }),
};

require("readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || !method) return;
  const reply = methods[method] ? { result: await methods[method](params) } : { error: { code: -32601, message: "Method not found" } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...reply })}\n`);
});
