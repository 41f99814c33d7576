// How a request stands: in a few words for a list, and in sentences that say what to do.

const AGAIN = "If it is still wanted, have the agent repeat it, which makes a new request.";
export const OUTCOMES = {
  ok: ["Ran", "The call ran, and has a receipt."],
  error: ["Ran, with an error", "The call was sent, and the server answered with an error."],
  running: ["Running", "The call was sent, and the server is still working on it."],
  unknown: ["Sent, no reply seen", "The call was sent, and its end was not seen. Check whether it took effect before it is repeated."],
  "not-sent": ["Not sent", `The call was approved, but did not run. ${AGAIN}`],
  unreadable: ["Receipt damaged", "Its receipt is damaged. The call may have run."],
  denied: ["Denied", "The call was denied, and did not run."],
  void: ["Voided", "A freeze voided this request, and the call did not run. Once the freeze is lifted, a repeat makes a new request."],
};

export const isFinished = (entry) => (entry.gone ? entry.outcome !== "running" : entry.state === "denied");
export const isWaiting = (entry) => !entry.gone && entry.state === "pending" && !entry.revoked;

export function standing(entry) {
  const names = entry.approvals.join(" and ");
  if (entry.gone ? entry.outcome === "denied" : entry.state === "denied") {
    const signed = names ? ` The approval by ${names} is void.` : "";
    return ["Denied", `${OUTCOMES.denied[1]}${signed}${entry.gone ? "" : " Repeats are refused for 15 minutes from the denial."}`];
  }
  if (entry.gone) return OUTCOMES[entry.outcome] ?? withoutTrace(entry);
  if (entry.revoked) return ["Server revoked", "Its server is revoked, so the call cannot run. Deny it, or lift the revocation first."];
  if (entry.state === "approved") {
    const when = entry.awaited ? "The client still waits, so it runs now." : "It has not run yet: have the agent repeat the call.";
    return entry.grant ? ["Granted", `Covered by a grant from ${names}. ${when}`] : ["Approved", `Signed by ${names}. ${when}`];
  }
  const late = entry.awaited === false ? " The client no longer waits, so once it is approved, have the agent repeat the call." : "";
  if (names) return [`1 of ${entry.needs} signed`, `Signed by ${names}. It needs one more person.${late}`];
  return [late ? "No longer waits" : "Waiting", `Nobody has signed yet.${late}`];
}

function withoutTrace({ expires }) {
  if (expires <= Date.now() / 1000) return ["Expired", `The request expired, and the call did not run. ${AGAIN}`];
  return ["Gone", `The request's files were removed or damaged, so it cannot run. ${AGAIN}`];
}
