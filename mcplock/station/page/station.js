// The page as a whole: its sections, the freeze and revocations, and asking the station for news.

import { connect, get, post } from "/api.js";
import { $, button, element, fill, sentence, setText } from "/draw.js";
import * as grants from "/grants.js";
import * as notices from "/notices.js";
import { cancelPrompt } from "/passkeys.js";
import * as receipts from "/receipts.js";
import * as requests from "/requests.js";
import * as signers from "/signers.js";

const POLL_MS = 1000;
const SECTIONS = ["requests", "receipts", "signers"];
const NOT_FROZEN = "The station does not answer, so nothing is known to be frozen. Run `mcplock freeze` in a terminal.";
let linkFault = null, refreshed = Promise.resolve();

// One at a time, so that an older answer never overwrites a newer one.
const refresh = () => (refreshed = refreshed.then(load));

async function load() {
  let faults;
  try {
    const state = await get("state");
    [faults, linkFault] = [state.faults, null];
    notices.stationAnswers();
    drawFreeze(state);
    if (state.requests) {
      drawRevoked(state.revoked);
      grants.draw(state.grants, notices.attempt);
      signers.draw(state);
    }
    await requests.update(state);
    if (!$("receipts").hidden) faults = [...faults, ...(await receipts.draw())];
  } catch (error) {
    faults = [error.status === 401 && linkFault?.status === 401 ? linkFault : error];
    await requests.update(null);
  }
  const texts = faults.map(sentence);
  fill($("faults"), texts, () => texts.map((text) => element("p", "", text)));
  $("faults").hidden = !texts.length;
}

function drawFreeze({ frozen, frozenCalls }) {
  const readsGoOn = frozenCalls === "writes";
  $("frozen").hidden = !frozen;
  setText($("frozen-calls"), `Your guards refuse every call${readsGoOn ? " that may change something. Reads go on" : ""}.`);
  $("freeze").setAttribute("aria-disabled", frozen && !readsGoOn);
}

// The empty name stands for all servers.
function drawRevoked(servers) {
  $("revoked").hidden = !servers.length;
  fill($("revoked"), servers, () => servers.map((server) => {
    const lift = () => notices.attempt(async () => {
      notices.tell("warn", `Lifting the revocation of ${server || "all servers"}…`);
      await signers.change("unrevoke", { server }, `revoke --undo ${server ? "ID" : "--all"}`);
      notices.tell("good", `Lifted the revocation of ${server || "all servers"}.`);
    });
    const text = element("p", "", element("strong", "", "Revoked: "), element("bdi", "", server || "all servers"));
    return element("div", "", text, button("", "Lift", lift, `Lift the revocation of ${server || "all servers"}`));
  }));
}

async function freeze() {
  cancelPrompt();
  setText($("freeze"), "Freezing…");
  try {
    await post("freeze");
  } catch (error) {
    if (error.status === 401) Object.assign(error, { message: `nothing was frozen: ${error.message}`, hint: "run `mcplock freeze` in a terminal" });
    throw error;
  } finally {
    setText($("freeze"), "Freeze");
  }
}

function open(name) {
  if ($(name).hidden) cancelPrompt();
  for (const each of SECTIONS) {
    $(each).hidden = each !== name;
    $(`tab-${each}`).setAttribute("aria-current", each === name && "page");
  }
  document.body.dataset.section = name;
  $("notice").hidden = true;
  refresh();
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
notices.start(refresh);
notices.onPress("freeze", freeze, NOT_FROZEN);
notices.onPress("thaw", () => signers.change("thaw", {}, "freeze --undo"));
requests.start(notices.onPress);
signers.start();
// A key that is held down must not go on to press whatever gets the focus next.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
addEventListener("hashchange", enter);
addEventListener("visibilitychange", refresh);

await enter();
const poll = () => setTimeout(() => refresh().then(poll), POLL_MS);
poll();
