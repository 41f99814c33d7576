// Grants: the list of the open ones, and signing a new one.

import { post } from "/api.js";
import { $, element, fill, folderName, setText, timeLeft } from "/draw.js";
import { sign } from "/passkeys.js";

export function inWords(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([each]) => seconds % each === 0);
  return `${seconds / size} ${unit}`;
}

// `shown` is the challenge that came with the request on the screen.
export async function give(id, shown, seconds, signers, signal) {
  const { created, challenge } = await post("terms", { id, shown, seconds });
  return post("grant", { id, seconds, created, ...(await sign(challenge, signers, signal)) });
}

export function draw(grants, attempt) {
  $("grants").hidden = !grants.length;
  fill($("grant-list"), grants, () => grants.map(({ id, tool, server, signer, origin }) => {
    const end = element("button", "danger", "End");
    end.onclick = () => attempt(() => post("end", { id }));
    end.setAttribute("aria-label", `End the grant for ${tool} on ${server}`);
    const where = element("span", "", element("bdi", "", server), " in ", element("bdi", "", folderName(origin)));
    where.title = `${origin.project}\n${[...origin.variables, origin.runs].join(" ")}`;
    const status = element("span", "status", `${signer} · `, element("span", "left"));
    return element("li", "", element("div", "", element("bdi", "name", tool), where, status), end);
  }));
  $("grant-list").querySelectorAll(".left").forEach((left, at) => setText(left, timeLeft(grants[at])));
}
