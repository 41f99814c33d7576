// The browser's side of a passkey. The station turns what it gives into SSH keys and signatures.

import { Refusal } from "/api.js";

const ES256 = -7;
const decode = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const encode = (buffer) => btoa(String.fromCharCode(...new Uint8Array(buffer)));
const random = () => crypto.getRandomValues(new Uint8Array(32));

export const CANCELLED = -2, UNUSED = -3;
let prompt = new AbortController();

// Closes the browser's prompt. It does not say what it is for, so it must not outlast the sight of that.
export function cancelPrompt() {
  prompt.abort();
  prompt = new AbortController();
}

// Starts something that will prompt, in place of whatever did before. Call it at the press, before any wait.
export function newPrompt() {
  cancelPrompt();
  return prompt.signal;
}

async function ask(method, publicKey, signal) {
  if (!window.PublicKeyCredential) {
    throw new Refusal({ message: "this browser has no passkeys", hint: "open the station's newest link in another" });
  }
  try {
    const credential = await navigator.credentials[method]({ publicKey, signal });
    signal?.throwIfAborted();
    return credential;
  } catch (error) {
    if (signal?.aborted) throw new Refusal({ message: "the passkey prompt was cancelled, so nothing was signed" }, CANCELLED);
    if (method === "create" && error.name === "InvalidStateError") {
      throw new Refusal({
        message: "this device holds a passkey under another name, and one device must not count as two people",
        hint: "try again, and choose the new person's own phone or security key",
      });
    }
    throw new Refusal({
      message: `the passkey was not ${method === "get" ? "used" : "made"}, so nothing has changed (${error.name})`,
      hint: "try again, and confirm with your fingerprint, face or PIN",
    }, UNUSED);
  }
}

const descriptors = (signers) => signers.map((signer) => ({ type: "public-key", id: decode(signer.credential) }));

export async function create(name, signers, signal) {
  const others = signers.filter((signer) => signer.credential && signer.name.toLowerCase() !== name.toLowerCase());
  const made = await ask("create", {
    rp: { id: "localhost", name: "mcplock station" },
    // A new id each time, or the device would replace a passkey that is enrolled.
    user: { id: random(), name: `${name} (mcplock)`, displayName: name },
    challenge: random(),
    pubKeyCredParams: [{ type: "public-key", alg: ES256 }],
    authenticatorSelection: { residentKey: "required", userVerification: "required" },
    excludeCredentials: descriptors(others),
  }, signal);
  return { name, credential: encode(made.rawId), publicKey: encode(made.response.getPublicKey()) };
}

export async function sign(challenge, signers, signal) {
  // If a passkey was enrolled without its id, the browser has to offer all that it has.
  const known = signers.every((signer) => signer.credential) ? signers : [];
  const { rawId, response } = await ask("get", {
    rpId: "localhost",
    challenge: decode(challenge),
    allowCredentials: descriptors(known),
    userVerification: "required",
  }, signal);
  return {
    credential: encode(rawId),
    authenticatorData: encode(response.authenticatorData),
    clientData: encode(response.clientDataJSON),
    signature: encode(response.signature),
  };
}
