// The list of requests, and the one that is shown.
//
// Nothing here moves by itself: rows are only added at the end, a finished one keeps its place until it is cleared,
// and only the person replaces the request that is shown.

import { Refusal, get, post } from "/api.js";
import { $, element, fill, folderName, originRows, payloadParts, sentence, setText, timeLeft } from "/draw.js";
import * as grants from "/grants.js";
import { UNUSED, cancelPrompt, newPrompt, sign } from "/passkeys.js";
import { isFinished, isWaiting, standing } from "/standing.js";

// A press that comes sooner after a request appears was meant for something else.
const SETTLE_MS = 600;

const entries = new Map();
let signers = [], shown = null, isCurrent = false;

// The first after the one that is shown, and then round from the top.
function nextWaiting() {
  const all = [...entries.values()], at = all.indexOf(shown?.entry);
  return [...all.slice(at + 1), ...all.slice(0, Math.max(at, 0))].find(isWaiting);
}

// The end of a task may change an outcome, so that of the shown call is always asked for.
const mayChange = (entry) => !entry.gone || ["running", "unknown"].includes(entry.outcome) || entry === shown?.entry;

export async function update(state) {
  isCurrent = Boolean(state?.requests);
  if (isCurrent) {
    signers = state.signers;
    const open = new Set(state.requests.map((request) => request.id));
    for (const request of state.requests) Object.assign(entries.get(request.id) ?? add(request), request, { gone: false });
    const left = [...entries.values()].filter((entry) => !open.has(entry.id) && mayChange(entry));
    await Promise.all(left.map(async (entry) => {
      Object.assign(entry, await get(`outcome?id=${entry.id}`), { gone: true });
    }));
    if (!shown && nextWaiting()) show(nextWaiting());
    else if (shown?.hasFailed) read(shown);
    drawEmpty(state.frozen);
  }
  if (shown?.isBusy && !isWaiting(shown.entry)) cancelPrompt();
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

function show(entry, { focus = false } = {}) {
  if (shown?.isBusy) cancelPrompt();
  shown = { entry, challenge: null, isBusy: false };
  $("body").replaceChildren();
  $("more").hidden = true;
  $("length").replaceChildren();
  draw();
  if (focus) {
    if ($("requests").hidden) $("tab-requests").click();
    entry.row.scrollIntoView({ block: "nearest", inline: "nearest" });
    $("call").focus();
  }
  read(shown);
}

async function read(mine) {
  const { entry } = mine;
  mine.hasFailed = false;
  try {
    if (entry.gone && !entry.hasReceipt) throw new Refusal({ message: "its payload is no longer kept" });
    const request = await get(`${entry.gone ? "receipt" : "request"}?id=${entry.id}`);
    if (shown !== mine) return;
    $("body").replaceChildren(...payloadParts(request));
    $("reading").scrollTop = 0;
    // Where the whole page scrolls, the list makes way for the payload.
    if (document.activeElement === $("call")) $("heading").scrollIntoView();
    if (request.challenge) await offer(mine, request);
  } catch (error) {
    mine.hasFailed = true;
    if (shown === mine) $("body").replaceChildren(element("p", "muted", sentence(error)));
  }
  mine.isSettled = true;
  draw();
}

async function offer(mine, request) {
  mine.request = request;
  const further = request.grantLengths.map((seconds) => new Option(`Any call for ${grants.inWords(seconds)}`, seconds));
  $("length").replaceChildren(new Option("This call only", ""), ...further);
  draw();
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, SETTLE_MS)));
  mine.challenge = request.challenge;
}

// Those with a passkey who are not the same person as one who has signed.
function ableSigners({ approvals }) {
  const signed = signers.filter((signer) => approvals.includes(signer.name)).map((signer) => signer.person);
  return signers.filter((signer) => signer.passkey && !signed.includes(signer.person));
}

const isOpen = (entry) => !entry.gone && !isFinished(entry);
const lifeLeft = (entry) => (isOpen(entry) ? ` · ${timeLeft(entry)}` : "");

function draw() {
  const all = [...entries.values()], waiting = all.filter(isWaiting).length;
  for (const entry of all) {
    setText(entry.status, standing(entry)[0] + lifeLeft(entry));
    entry.row.classList.toggle("finished", isFinished(entry));
    entry.button.setAttribute("aria-current", entry === shown?.entry);
    // The list is one stop for the Tab key, and the arrows move within it.
    entry.button.tabIndex = entry === (shown?.entry ?? all.find((each) => each.row.isConnected)) ? 0 : -1;
  }
  document.body.classList.toggle("current", isCurrent);
  setText($("count"), isCurrent ? `${waiting}` : "?");
  $("count").classList.toggle("some", isCurrent && waiting > 0);
  document.title = `${isCurrent ? (waiting ? `(${waiting}) ` : "") : "(?) "}mcplock station`;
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
  setText($("facts"), `Request ${entry.id}${lifeLeft(entry)}`);
  const flags = [
    !isWaiting(entry) && [entry.outcome === "ok" ? "good" : "cold", `${standing(entry)[0]}.`, "There is nothing to sign."],
    entry.gone && entry.grant && entry.grant !== entry.id && ["warn", "Under a grant.", "Its signer may not have seen this payload."],
    !pinned && ["bad", "Not as pinned.", "This tool is new, or has changed since it was reviewed. Check it with `mcplock diff` first."],
    needs > 1 && isWaiting(entry) && ["warn", "Needs two people.", "It runs only when two different signers have approved."],
    seconds && ["warn", "A grant.", `For ${grants.inWords(seconds)}, every call to this tool from this project runs unasked, whatever its payload.`],
    ...entry.rejected.map((why) => ["warn", "A signature does not count.", why]),
  ].filter(Boolean);
  fill($("flags"), flags, () => flags.map(([kind, title, text]) => element("p", `flag ${kind}`, element("strong", "", title), ` ${text}`)));
  setText($("progress"), isBusy ? "Confirm with your passkey…" : `${isCurrent ? "" : "When last heard: "}${standing(entry)[1]}`);
  // Not `disabled`, which would take the keyboard's focus away.
  $("approve").setAttribute("aria-disabled", !(isCurrent && challenge && isWaiting(entry)) || isBusy);
  $("deny").setAttribute("aria-disabled", !isSettled || !isOpen(entry));
  setText($("approve"), approveLabel(entry, seconds));
  $("length").hidden = !isWaiting(entry) || $("length").length < 2;
  $("length").disabled = isBusy;
  $("next").hidden = !nextWaiting();
  drawMore();
}

function approveLabel(entry, seconds) {
  if (seconds) return `Approve for ${grants.inWords(seconds)}`;
  return isWaiting(entry) && entry.approvals.length ? "Approve as second person" : "Approve";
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
  const mine = shown, { entry, challenge } = mine, able = ableSigners(entry);
  const already = entry.approvals.length && `this has the signature of ${entry.approvals.join(" and ")} already, and nobody counts twice`;
  if (!able.length) {
    const command = `\`mcplock airlock approve ${entry.id} --key FILE\``;
    throw new Refusal(already
      ? { message: already, hint: `no other signer has a passkey, so the second person runs ${command}` }
      : { message: "no passkey is enrolled", hint: `enrol one under Signers, or run ${command}` });
  }
  const signal = newPrompt(), seconds = Number($("length").value);
  mine.isBusy = true;
  draw();
  try {
    if (seconds) Object.assign(entry, await grants.give(entry.id, challenge, seconds, able, signal));
    else Object.assign(entry, await post("approve", { id: entry.id, ...(await sign(challenge, able, signal)) }));
  } catch (error) {
    if (!already || error.status !== UNUSED) throw error;
    const others = [...new Set(able.map((signer) => signer.name))].join(" or ");
    throw new Refusal({ message: already, hint: `it needs the passkey of ${others}, and none was given` });
  } finally {
    mine.isBusy = false;
  }
}

async function deny() {
  cancelPrompt();
  await post("deny", { id: shown.entry.id });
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
  onPress("deny", deny);
  onPress("clear", clearFinished);
  $("next").onclick = () => nextWaiting() && show(nextWaiting(), { focus: true });
  $("length").onchange = draw;
  $("reading").onscroll = drawMore;
  $("list").onkeydown = (event) => {
    const row = event.target.closest("li"), after = row?.nextElementSibling, before = row?.previousElementSibling;
    const other = { ArrowDown: after, ArrowRight: after, ArrowUp: before, ArrowLeft: before }[event.key];
    if (!other) return;
    event.preventDefault();
    other.firstChild.focus();
  };
}
