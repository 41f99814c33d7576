// The page as a whole: its sections, the freeze, signers and receipts, and asking the station for news.

import { Refusal, connect, get, post } from "/api.js";
import { $, element, fill, originRows, sentence, setText, table } from "/draw.js";
import * as grants from "/grants.js";
import { create, sign } from "/passkeys.js";
import * as requests from "/requests.js";

const POLL_MS = 1000;
const SECTIONS = ["requests", "receipts", "signers"];
let signers = [], pending = null, linkFault = null, refreshed = Promise.resolve();

const passkeys = () => signers.filter((signer) => signer.passkey);

function tell(kind, text) {
  $("notice").className = `flag ${kind}`;
  $("notice").hidden = false;
  $("notice-text").textContent = text;
}

async function attempt(action) {
  $("notice").hidden = true;
  try {
    await action();
  } catch (error) {
    tell("bad", sentence(error));
  }
  await refresh();
}

function onPress(id, action) {
  $(id).onclick = () => $(id).getAttribute("aria-disabled") === "true" || attempt(action);
}

// One at a time, so that an older answer never overwrites a newer one.
const refresh = () => (refreshed = refreshed.then(load));

async function load() {
  let faults;
  try {
    const state = await get("state");
    faults = state.faults;
    $("frozen").hidden = !state.frozen;
    const readsGoOn = state.frozenCalls === "writes";
    setText($("frozen-calls"), `Your guards refuse every call${readsGoOn ? " that may change something. Reads go on" : ""}.`);
    $("freeze").setAttribute("aria-disabled", state.frozen && !readsGoOn);
    if (state.grants) grants.draw(state.grants, attempt);
    if (state.signers) drawSigners(state.signers, state.administratorLists);
    await requests.update(state);
    if (!$("receipts").hidden) faults = [...faults, ...(await drawReceipts())];
  } catch (error) {
    faults = [linkFault ?? error];
    await requests.update(null);
  }
  const texts = faults.map(sentence);
  fill($("faults"), texts, () => texts.map((text) => element("p", "", text)));
  $("faults").hidden = !texts.length;
}

function open(name) {
  for (const each of SECTIONS) {
    $(each).hidden = each !== name;
    $(`tab-${each}`).setAttribute("aria-current", each === name && "page");
  }
  $("notice").hidden = true;
  refresh();
}

async function drawReceipts() {
  const { receipts, more, faults } = await get("receipts");
  fill($("receipt-list"), [receipts, more], () => {
    if (!receipts.length) return [element("p", "", "There are none yet.")];
    const rows = receipts.map(({ id, time, tool, server, outcome, approvals, origin, grant, unattended }) => [
      new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
      element("span", "", element("bdi", "name", tool), " on ", element("bdi", "", server)),
      origin ? element("dl", "origin", ...originRows(origin)) : "Not recorded",
      element("span", `tag ${outcome === "ok" ? "good" : "warn"}`, requests.OUTCOMES[outcome]?.[0] ?? outcome),
      (approvals.map((name) => name + (unattended.includes(name) ? " (unattended)" : "")).join(", ") || "nobody")
        + (grant ? `, under grant ${grant}` : ""),
      element("code", "", id),
    ]);
    const rest = more ? [element("p", "muted", "These are the newest. `mcplock receipts list` shows all.")] : [];
    return [table(["When", "Call", "Origin", "Outcome", "Signed by", "ID"], rows), ...rest];
  });
  return faults;
}

function drawSigners(now, lists) {
  signers = now;
  const row = ({ name, passkey, fingerprint }) => [name, passkey ? "Passkey" : "SSH key", element("code", "", fingerprint)];
  fill($("signer-list"), signers, () => (signers.length ? [table(["Name", "Key", "Fingerprint"], signers.map(row))] : []));
  setText($("enrol-rule"), lists.length
    ? `An administrator says who the signers are. You get a line for them to add to ${lists.join(" and ")}.`
    : signers.length
    ? "A present signer must confirm it. Use one name for all of a person's keys: two names count as two people."
    : "The first signer needs nobody's consent, so enrol now. Later changes need a present signer.");
  if (pending && signers.some((signer) => signer.fingerprint === pending.fingerprint)) enrolled(pending.name);
  $("confirm").hidden = !passkeys().length;
}

function enrolled(name) {
  pending = null;
  $("pending").hidden = true;
  $("enrol").reset();
  tell("good", `${name} can now approve calls with this passkey. If a call was refused, have the client repeat it.`);
}

async function enrol() {
  const made = await create($("name").value);
  const { ticket, command, publicKey, fingerprint, line } = await post("enrol", made);
  if (!ticket && !line) return enrolled(made.name);
  pending = { ...made, fingerprint };
  setText($("pending-title"), `The passkey of ${made.name} waits for ${line ? "an administrator" : "a present signer"}`);
  setText($("command"), command ?? "");
  setText($("public-key"), line ?? publicKey);
  $("by-signer").hidden = Boolean(line);
  $("by-administrator").hidden = !line;
  $("pending").hidden = false;
  $("pending").focus();
}

// Begins a change, and signs its one-time statement if it has one.
async function change(path, body, otherWay) {
  const { ticket, challenge } = await post(path, body);
  if (!ticket) return;
  if (!passkeys().length) throw new Refusal({ message: "this needs a signer, and none has a passkey", hint: otherWay });
  await post("confirm", { ticket, ...(await sign(challenge, passkeys())) });
}

async function enter() {
  linkFault = await connect().then(() => null, (error) => error);
  await refresh();
}

for (const name of SECTIONS) $(`tab-${name}`).onclick = () => open(name);
$("start").onclick = () => {
  open("signers");
  $("name").focus();
};
$("dismiss").onclick = () => ($("notice").hidden = true);
$("enrol").onsubmit = (event) => {
  event.preventDefault();
  attempt(enrol);
};
onPress("confirm", () => change("enrol", pending, "run the command that is shown"));
onPress("freeze", () => post("freeze"));
onPress("thaw", () => change("thaw", {}, "run `mcplock freeze --undo --key FILE`"));
requests.start(onPress);
// A key that is held down must not go on to press whatever gets the focus next.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
addEventListener("hashchange", enter);
addEventListener("visibilitychange", refresh);

await enter();
const poll = () => setTimeout(() => refresh().then(poll), POLL_MS);
poll();
