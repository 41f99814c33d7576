// The signers, and the changes that wait for one of them.

import { Refusal, post } from "/api.js";
import { $, button, element, fill, setText, table, value } from "/draw.js";
import { attempt, tell } from "/notices.js";
import { cancelPrompt, create, newPrompt, sign } from "/passkeys.js";

// `proposed` is the key that this tab last put forward, and `confirming` the card that a prompt is open for.
let signers = [], candidates = [], proposed = null, confirming = null;

const passkeys = () => signers.filter((signer) => signer.passkey);

// Begins a change, and signs its one-time statement if it has one. `command` does the same with an SSH key.
export async function change(path, body, command) {
  const signal = newPrompt(), { ticket, challenge } = await post(path, body);
  if (!ticket) return;
  if (!passkeys().length) {
    throw new Refusal({ message: "this needs a signer, and none has a passkey", hint: `run \`mcplock ${command} --key FILE\`` });
  }
  await post("confirm", { ticket, ...(await sign(challenge, passkeys(), signal)) });
}

export function draw({ signers: now, candidates: keys, asked, administratorLists: lists }) {
  [signers, candidates] = [now, keys];
  fill($("signer-list"), [signers, lists], () => (
    signers.length ? [table(["Name", "Key", "Fingerprint", ""], signers.map((signer) => row(signer, lists)))] : []
  ));
  setText($("enrol-rule"), lists.length
    ? `An administrator says who the signers are. You get a line for them to add to ${lists.join(" and ")}.`
    : signers.length
    ? "A present signer must confirm it. Use one name for all of a person's keys: two names count as two people."
    : "The first signer needs nobody's consent, so enrol now. Later changes need a present signer.");
  drawWaiting([...candidates.map(candidateCard), ...asked.map(commandCard)]);
  if (signers.some(({ name, fingerprint }) => fingerprint === proposed?.fingerprint && name === proposed.name)) {
    tell("good", `${proposed.name} can now approve calls with this key. If a call was refused, have the client repeat it.`);
    proposed = null;
    $("handover").hidden = true;
  }
}

function row({ name, passkey, unattended, fingerprint }, lists) {
  const kind = passkey ? "Passkey" : `SSH key${unattended ? ", unattended" : ""}`;
  const removal = button("danger", "Remove", () => attempt(() => remove(name)), `Remove ${name}`);
  return [name, kind, element("code", "", fingerprint), lists.length ? "" : removal];
}

async function remove(name) {
  const last = signers.every((signer) => signer.name === name) ? " Nobody is then left, so held calls are refused, and anyone may enrol." : "";
  tell("warn", `Confirm with a passkey to remove ${name}, with all of their keys.${last}`);
  await change("remove", { name }, `signers remove ${name}`);
  tell("good", `Removed ${name}.${last}`);
}

const candidateCard = ({ name, fingerprint, words, command }) => ({
  key: `${name} ${fingerprint}`,
  words,
  more: () => (command ? [element("p", "", "A signer with an SSH key runs:"), element("pre", "command", command)] : []),
  refuse: () => post("discard", { name, fingerprint }),
  async confirm() {
    await change("admit", { name, fingerprint }, `signers add ${name} KEY.pub`);
    proposed = { name, fingerprint };
  },
});

const commandCard = ({ id, words, entry, challenge }) => ({
  key: challenge,
  words: [...words, "A command on this machine asks for this. Confirm it only if you have just run that command."],
  more: () => (entry ? [value(entry)] : []),
  refuse: () => post("decline", { id }),
  async confirm() {
    await post("answer", { id, ...(await sign(challenge, passkeys(), newPrompt())) });
    tell("good", "Signed. The command goes on in its terminal.");
  },
});

// A new card goes at the end, so that it never takes the place of one that is about to be pressed.
function drawWaiting(cards) {
  const keys = cards.map((card) => card.key), boxes = [...$("pending").children];
  for (const box of boxes.filter((each) => !keys.includes(each.key))) box.remove();
  if (confirming && !keys.includes(confirming)) cancelPrompt();
  for (const card of cards) {
    const box = boxes.find((each) => each.key === card.key) ?? $("pending").appendChild(element("div", "card"));
    box.key = card.key;
    fill(box, [card.words, passkeys().length > 0], () => cardParts(card));
  }
  $("pending").hidden = $("waiting-count").hidden = !cards.length;
  setText($("waiting-count"), `${cards.length}`);
}

function cardParts({ key, words: [title, ...effects], more, confirm, refuse }) {
  const confirmation = () => {
    confirming = key;
    tell("warn", `Your passkey is asked for this: ${title}.`);
    return confirm().finally(() => (confirming = null));
  };
  const yes = passkeys().length ? [button("primary confirm", "Confirm with a passkey", () => attempt(confirmation))] : [];
  const no = button("danger decline", "Decline", () => attempt(refuse));
  return [element("h3", "", title), ...effects.map((text) => element("p", "", text)), ...more(), element("div", "buttons", no, ...yes)];
}

async function enrol() {
  const name = $("name").value, sshKey = $("ssh-key").value.trim();
  const key = sshKey ? { name, sshKey } : await create(name, [...signers, ...candidates], newPrompt());
  const { fingerprint, line } = await post("enrol", key);
  proposed = { name, fingerprint };
  $("enrol").reset();
  setText($("line"), line ?? "");
  $("handover").hidden = !line;
  if (line) return $("handover").focus();
  if (signers.length) tell("cold", `The key of ${name} waits for a present signer, in any tab. It is ${fingerprint}.`);
  $("signers").scrollTop = 0;
}

export function start() {
  $("enrol").onsubmit = (event) => {
    event.preventDefault();
    attempt(enrol);
  };
  $("ssh-key").oninput = () => setText($("add"), $("ssh-key").value.trim() ? "Add SSH key" : "Create passkey");
  $("enrol").onreset = () => setText($("add"), "Create passkey");
}
