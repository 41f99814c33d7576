// Builds elements. Text only ever becomes text nodes, and the CSP forbids the ways to make markup of it.

const LONG_TEXT = 1500, MANY_LINES = 14, BLOCK = 16384;

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Leaves unchanged text alone, so that it stays selected and is not read out again.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Redraws only when `facts` have changed.
export function fill(target, facts, children) {
  const key = JSON.stringify(facts);
  if (target.drawnFrom !== key) target.replaceChildren(...children());
  target.drawnFrom = key;
}

export function sentence({ message, hint }) {
  return [message, hint].filter(Boolean).map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`).join(" ");
}

export function timeLeft({ expires }) {
  const seconds = Math.max(0, Math.floor(expires - Date.now() / 1000));
  return seconds < 120 ? `${seconds} s left` : `${Math.floor(seconds / 60)} min left`;
}

export const folderName = ({ project }) => project.split(/[/\\]/).pop() || project;

// The rows of a `dl` that tell one project's call from another's.
export function originRows(origin) {
  const facts = origin ? [
    ["Project", origin.project],
    ["Client", origin.client || "It gave no name"],
    [/^https?:\/\//i.test(origin.runs) ? "URL" : "Command", origin.runs],
    ["With", origin.variables.join("  ")],
  ] : [["Project", "Not recorded by the older mcplock that held this call"]];
  return facts.filter(([, text]) => text).map(([label, text]) => (
    element("div", "", element("dt", "", label), element("dd", "", element("bdi", "", text)))
  ));
}

export function table(titles, rows) {
  const body = element("tbody", "");
  for (const cells of rows) body.append(element("tr", "", ...cells.map((cell) => element("td", "", cell))));
  const head = element("thead", "", element("tr", "", ...titles.map((title) => element("th", "", title))));
  return element("table", "", head, body);
}

// A node of a payload, as the station's `drawing` module makes them.
export function value(node) {
  if (node.parts) return leaf(node);
  const rows = node.rows?.map(([key, each]) => [leaf(key), each]) ?? node.items.map((each, at) => [`${at + 1}.`, each]);
  const list = element("dl", node.kind);
  for (const [key, each] of rows) {
    list.append(element("div", each.parts ? "" : "nested", element("dt", "", key), element("dd", "", value(each))));
  }
  return list;
}

function leaf(node) {
  const size = node.parts.reduce((sum, part) => sum + part.length, 0);
  const lines = 1 + node.parts.filter((part, at) => at % 2 && part === "\\n").length;
  const isLong = size > LONG_TEXT || lines > MANY_LINES;
  const escapes = node.parts.filter((part, at) => at % 2 && !["\\n", "\\t"].includes(part)).length;
  const notes = [
    escapes && `${escapes} hidden character${escapes > 1 ? "s" : ""}`,
    node.parts.some((part) => /[^ -~]/.test(part)) && "not all ASCII",
    node.kind === "json" && "shown as JSON",
    isLong && `${size.toLocaleString("en")} characters${lines > 1 ? ` in ${lines} lines` : ""}: scroll to read all`,
  ].filter(Boolean);
  const shown = text(node);
  // A long value scrolls by itself, so that it cannot push the next one out of sight.
  const box = isLong ? Object.assign(element("div", "long", shown), { tabIndex: 0 }) : shown;
  const note = notes.length ? [element("small", escapes || isLong ? "warn" : "", notes.join(" · "))] : [];
  return element("div", "leaf", box, ...note);
}

function text({ kind, parts }) {
  const whole = element("bdi", `text ${kind}`);
  whole.dir = "ltr";
  parts.forEach((part, at) => {
    if (at % 2) whole.append(element("mark", { "\\n": "space line-end", "\\t": "space" }[part], part));
    else if (part.length <= BLOCK) whole.append(part);
    // In blocks, of which the browser lays out only those in view.
    else for (const [block] of part.matchAll(new RegExp(`[^]{1,${BLOCK}}`, "gu"))) whole.append(element("span", "block", block));
    if (at % 2 && part === "\\n") whole.append(element("br", ""));
  });
  return whole;
}

export function payloadParts({ payload, description, rawPayload, rawRequest }) {
  const part = (name, title, content) => element("section", name, element("h3", "", title), content);
  const count = payload.arguments?.rows ? ` (${payload.arguments.rows.length})` : "";
  const raw = element("details", "", element("summary", "", "Raw payload and request"));
  raw.addEventListener("toggle", () => raw.append(
    part("raw-payload", "payload.json, which holds the params", value(rawPayload)),
    part("raw-request", "request.json, which signers sign", value(rawRequest)),
  ), { once: true });
  const none = (text) => element("p", "muted", text);
  return [
    element("div", "payload", ...[
      part("arguments", `Arguments${count}`, payload.arguments ? value(payload.arguments) : none("None.")),
      payload._meta && part("meta", "With it: _meta", value(payload._meta)),
      payload.other && part("other", "With it: other parameters", value(payload.other)),
    ].filter(Boolean)),
    // A receipt keeps no description.
    description !== undefined && part("description", "The server's description of the tool, as pinned", description ? value(description) : none("None is at hand.")),
    raw,
  ].filter(Boolean);
}

export function button(className, text, onclick, label) {
  const made = Object.assign(element("button", className, text), { onclick });
  if (label) made.setAttribute("aria-label", label);
  return made;
}
