// Runs what a person presses, and tells them how it went.

import { SILENT } from "/api.js";
import { $, sentence } from "/draw.js";
import { CANCELLED } from "/passkeys.js";

let refresh = null, isAboutSilence = false;

export function tell(kind, text) {
  isAboutSilence = false;
  $("notice").className = `flag ${kind}`;
  $("notice").hidden = false;
  $("notice-text").textContent = text;
}

// `ifSilent` says what is so if the station does not answer.
export async function attempt(action, ifSilent = "The station does not answer, so this is not done. It may be if the station resumes.") {
  $("notice").hidden = true;
  try {
    await action();
  } catch (error) {
    tell(error.status === CANCELLED ? "cold" : "bad", error.status === SILENT ? ifSilent : sentence(error));
    isAboutSilence = error.status === SILENT;
  }
  await refresh();
}

export function onPress(id, action, ifSilent) {
  $(id).onclick = () => $(id).getAttribute("aria-disabled") === "true" || attempt(action, ifSilent);
}

export function stationAnswers() {
  if (isAboutSilence) tell("cold", "The station answers again, and the page shows what is so now.");
}

export function start(afterEach) {
  refresh = afterEach;
  $("dismiss").onclick = () => ($("notice").hidden = true);
}
