// The list of receipts, each of which opens to show its payload.

import { get } from "/api.js";
import { $, element, fill, originRows, payloadParts, sentence } from "/draw.js";
import { OUTCOMES } from "/standing.js";

// Kept between drawings, so that a new receipt closes none that is being read.
let rows = new Map();

export async function draw() {
  const { receipts, more, faults } = await get("receipts");
  fill($("receipt-list"), [receipts, more], () => {
    rows = new Map(receipts.map((receipt) => [receipt.id, rows.get(receipt.id) ?? row(receipt)]));
    for (const receipt of receipts) fill(rows.get(receipt.id).firstChild, receipt, () => summary(receipt));
    const rest = more ? [element("p", "muted", "These are the newest. `mcplock receipts list` shows all.")] : [];
    return receipts.length ? [...rows.values(), ...rest] : [element("p", "", "There are none yet.")];
  });
  return faults;
}

function row({ id, origin, grant }) {
  const payload = element("div", "");
  const unseen = grant && grant !== id ? [element("p", "flag warn", "A grant approves any payload, so its signer may not have seen this one.")] : [];
  const made = element("details", "receipt", element("summary", ""), ...unseen, payload);
  made.dataset.receipt = id;
  made.ontoggle = async () => {
    if (!made.open) return payload.replaceChildren();
    const parts = await get(`receipt?id=${id}`).then(payloadParts, (error) => [element("p", "muted", sentence(error))]);
    payload.replaceChildren(element("dl", "origin", ...originRows(origin)), ...parts);
  };
  return made;
}

function summary({ id, time, tool, server, outcome, approvals, origin, grant, unattended }) {
  const names = approvals.map((name) => name + (unattended.includes(name) ? " (unattended)" : "")).join(", ");
  const how = outcome === "denied" ? ", before the denial" : grant ? `, under grant ${grant}` : "";
  const when = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const from = origin && `${origin.project}${origin.client ? ` (${origin.client})` : ""} → ${[...origin.variables, origin.runs].join(" ")}`;
  return [
    element("span", "", element("bdi", "name", tool), " on ", element("bdi", "", server)),
    " ",
    element("span", `tag ${outcome === "ok" ? "good" : "warn"}`, OUTCOMES[outcome][0]),
    element("span", "about", `${when} · ${names ? `Signed by ${names}${how}` : "Not signed"} · `, element("code", "", id)),
    element("bdi", "about from", from ?? "Its origin was not recorded"),
  ];
}
