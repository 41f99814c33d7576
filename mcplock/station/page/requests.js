// The list of requests, and the one that is shown.
//
// Nothing here moves by itself: rows are only added at the end, a finished one keeps its place until it is cleared,
// and only the person replaces the request that is shown.

import { Refusal, get, post } from "/api.js";
import { $, element, fill, folderName, originRows, sentence, setText, timeLeft, value } from "/draw.js";
import * as grants from "/grants.js";
import { sign } from "/passkeys.js";

// A press that comes sooner after a request appears was meant for something else.
const SETTLE_MS = 600;
export const OUTCOMES = {
  ok: ["Ran", "The call ran, and has a receipt."],
  error: ["Ran, with an error", "The call was sent, and the server answered with an error."],
  unknown: ["Sent, no reply seen", "The call was sent. Neither a reply nor the end of its task has been seen, and it will not be sent again."],
  "not-sent": ["Not sent", "The call was approved, but did not run."],
  unreadable: ["Receipt damaged", "Its receipt is damaged. The call may have run."],
  denied: ["Denied", "The call was denied, and did not run."],
};
const CLOSED = ["Closed", "This request has expired or was voided. The call did not run."];

const entries = new Map();
let signers = [], shown = null, isCurrent = false;

const isWaiting = (entry) => !entry.gone && entry.state === "pending";
const isFinished = (entry) => entry.gone || entry.state === "denied";
const nextWaiting = () => [...entries.values()].find((entry) => isWaiting(entry) && entry !== shown?.entry);

export async function update(state) {
  isCurrent = Boolean(state?.requests);
  if (isCurrent) {
    signers = state.signers;
    const open = new Set(state.requests.map((request) => request.id));
    for (const request of state.requests) Object.assign(entries.get(request.id) ?? add(request), request, { gone: false });
    const left = [...entries.values()].filter((entry) => !open.has(entry.id) && (!entry.gone || entry.outcome === "unknown"));
    await Promise.all(left.map(async (entry) => {
      Object.assign(entry, await get(`outcome?id=${entry.id}`), { gone: true });
    }));
    if (!shown && nextWaiting()) show(nextWaiting());
    drawEmpty(state.frozen);
  }
  draw();
}

function add({ id, tool, server, pinned, needs, origin }) {
  const status = element("span", "status");
  const tags = [!pinned && element("span", "tag bad", "not as pinned"), needs > 1 && element("span", "tag warn", "two people")];
  const place = origin ? [element("bdi", "muted", `in ${folderName(origin)}`)] : [];
  const where = element("span", "where", element("bdi", "", server), ...place, ...tags.filter(Boolean));
  const top = element("span", "top", element("bdi", "name", tool), element("code", "", id.slice(0, 4)));
  const button = element("button", "", top, where, status);
  const entry = { id, status, button, row: element("li", "", button) };
  button.dataset.id = id;
  button.onclick = () => show(entry, { focus: true });
  $("list").append(entry.row);
  entries.set(id, entry);
  return entry;
}

async function show(entry, { focus = false } = {}) {
  const mine = (shown = { entry, challenge: null, isBusy: false });
  $("body").replaceChildren();
  $("more").hidden = true;
  $("length").replaceChildren();
  draw();
  if (focus) {
    $("tab-requests").click();
    $("call").focus();
  }
  try {
    const request = await get(`request?id=${entry.id}`);
    if (shown !== mine) return;
    mine.request = request;
    $("body").replaceChildren(...body(request));
    const further = request.grantLengths.map((seconds) => new Option(`Any call for ${grants.inWords(seconds)}`, seconds));
    $("length").replaceChildren(new Option("This call only", ""), ...further);
    $("reading").scrollTop = 0;
    draw();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, SETTLE_MS)));
    mine.challenge = request.challenge;
  } catch (error) {
    if (shown === mine) $("body").replaceChildren(element("p", "muted", sentence(error)));
  }
  mine.isSettled = true;
  draw();
}

function body({ payload, description, rawPayload, rawRequest }) {
  const part = (name, title, content) => element("section", name, element("h3", "", title), content);
  const count = payload.arguments?.rows ? ` (${payload.arguments.rows.length})` : "";
  const raw = element("details", "", element("summary", "", "Raw payload and request"));
  raw.addEventListener("toggle", () => raw.append(
    part("raw-payload", "payload.json, whose params are sent", value(rawPayload)),
    part("raw-request", "request.json, which you sign", value(rawRequest)),
  ), { once: true });
  const none = (text) => element("p", "muted", text);
  return [
    element("div", "payload", ...[
      part("arguments", `Arguments${count}`, payload.arguments ? value(payload.arguments) : none("None.")),
      payload._meta && part("meta", "Also sent: _meta", value(payload._meta)),
      payload.other && part("other", "Also sent: other parameters", value(payload.other)),
    ].filter(Boolean)),
    part("description", "The server's description of the tool, as pinned", description ? value(description) : none("None is at hand.")),
    raw,
  ];
}

// In a few words for the list, and in a sentence.
function standing(entry) {
  if (entry.gone) return OUTCOMES[entry.outcome] ?? CLOSED;
  if (entry.state === "denied") return OUTCOMES.denied;
  const names = entry.approvals.join(" and ");
  if (entry.grant) return ["Granted", `Covered by a grant from ${names}. It runs when the client repeats the call.`];
  if (entry.state === "approved") return ["Approved", `Signed by ${names}. It runs when the client repeats the call.`];
  if (names) return [`1 of ${entry.needs} signed`, `Signed by ${names}. It needs one more person.`];
  return ["Waiting", "Nobody has signed yet."];
}

function draw() {
  const all = [...entries.values()], waiting = all.filter(isWaiting).length;
  for (const entry of all) {
    setText(entry.status, standing(entry)[0] + (isFinished(entry) ? "" : ` · ${timeLeft(entry)}`));
    entry.row.classList.toggle("finished", isFinished(entry));
    entry.button.setAttribute("aria-current", entry === shown?.entry);
    // The list is one stop for the Tab key, and the arrows move within it.
    entry.button.tabIndex = entry === (shown?.entry ?? all.find((each) => each.row.isConnected)) ? 0 : -1;
  }
  setText($("count"), `${waiting}`);
  $("count").classList.toggle("some", waiting > 0);
  document.title = `${waiting ? `(${waiting}) ` : ""}mcplock station`;
  $("clear").disabled = !all.some((entry) => isFinished(entry) && entry.row.isConnected);
  $("detail").hidden = !shown;
  $("empty").hidden = Boolean(shown) || !isCurrent;
  if (shown) drawShown(shown);
}

function drawShown({ entry, request, challenge, isBusy, isSettled }) {
  // From the reading that the challenge came with, once there is one.
  const { tool, server, pinned, needs, origin } = request ?? entry;
  const seconds = isWaiting(entry) && Number($("length").value);
  fill($("origin"), origin, () => originRows(origin));
  setText($("tool"), tool);
  setText($("server"), server);
  setText($("facts"), `Request ${entry.id}${isFinished(entry) ? "" : ` · ${timeLeft(entry)}`}`);
  const flags = [
    !isWaiting(entry) && [entry.outcome === "ok" ? "good" : "cold", `${standing(entry)[0]}.`, "There is nothing left to sign."],
    !pinned && ["bad", "Not as pinned.", "This tool is new, or has changed since it was reviewed. Check it with `mcplock diff` first."],
    needs > 1 && isWaiting(entry) && ["warn", "Needs two people.", "It runs only when two different signers have approved."],
    seconds && ["warn", "A grant.", `For ${grants.inWords(seconds)}, every call to this tool from this project runs unasked, whatever its payload.`],
    ...entry.rejected.map((why) => ["warn", "A signature does not count.", why]),
  ].filter(Boolean);
  fill($("flags"), flags, () => flags.map(([kind, title, text]) => element("p", `flag ${kind}`, element("strong", "", title), ` ${text}`)));
  setText($("progress"), isBusy ? "Confirm with your passkey…" : standing(entry)[1]);
  // Not `disabled`, which would take the keyboard's focus away.
  $("approve").setAttribute("aria-disabled", !(isCurrent && challenge && isWaiting(entry)) || isBusy);
  $("deny").setAttribute("aria-disabled", !isSettled || isFinished(entry));
  setText($("approve"), seconds ? `Approve for ${grants.inWords(seconds)}` : "Approve");
  $("length").hidden = !isWaiting(entry) || $("length").length < 2;
  $("length").disabled = isBusy;
  $("next").hidden = !nextWaiting();
  drawMore();
}

function drawMore() {
  const end = $("body").querySelector(".payload")?.getBoundingClientRect().bottom ?? 0;
  $("more").hidden = end <= $("reading").getBoundingClientRect().bottom + 8;
}

function drawEmpty(isFrozen) {
  const [title, text] = !signers.length
    ? ["Nobody can approve calls yet", "Held calls are refused until someone is enrolled. A passkey takes one touch, and needs no SSH key."]
    : ["Nothing is waiting", isFrozen ? "No call is held during a freeze." : "When a guard holds a call, it appears here with its exact payload."];
  setText($("empty-title"), title);
  setText($("empty-text"), text);
  $("start").hidden = signers.some((signer) => signer.passkey);
}

async function approve() {
  const mine = shown, { entry, challenge } = mine;
  const able = signers.filter((signer) => signer.passkey && !entry.approvals.includes(signer.name));
  if (!able.length) {
    throw new Refusal({
      message: entry.approvals.length ? "no other signer has a passkey" : "no passkey is enrolled",
      hint: `enrol one under Signers, or run \`mcplock airlock approve ${entry.id} --key FILE\``,
    });
  }
  mine.isBusy = true;
  draw();
  try {
    const seconds = Number($("length").value);
    if (seconds) Object.assign(entry, await grants.give(entry.id, challenge, seconds, able));
    else Object.assign(entry, await post("approve", { id: entry.id, ...(await sign(challenge, able)) }));
  } finally {
    mine.isBusy = false;
  }
}

function clearFinished() {
  for (const entry of [...entries.values()].filter(isFinished)) {
    // A denied request is listed for a while yet, and must not come back.
    if (entry.gone) entries.delete(entry.id);
    entry.row.remove();
    if (shown?.entry === entry) shown = null;
  }
  $("tab-requests").focus();
}

export function start(onPress) {
  onPress("approve", approve);
  onPress("deny", () => post("deny", { id: shown.entry.id }));
  onPress("clear", clearFinished);
  $("next").onclick = () => nextWaiting() && show(nextWaiting(), { focus: true });
  $("length").onchange = draw;
  $("reading").onscroll = drawMore;
  $("list").onkeydown = (event) => {
    const row = event.target.closest("li");
    const other = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
    if (!other) return;
    event.preventDefault();
    other.firstChild.focus();
  };
}
