// Talks to the station. The token is kept for this tab alone, and survives a reload.

export class Refusal extends Error {
  constructor({ message, hint }, status = 0) {
    super(message);
    Object.assign(this, { hint, status });
  }
}

const SLOW_MS = 400, SILENT_MS = 1500;
export const SILENT = -1;

const silence = () => new Refusal({
  message: "the station does not answer",
  hint: "resume it if it is suspended, or run `mcplock station` and open its new link",
}, SILENT);

async function send(path, body, { token = sessionStorage.getItem("token") ?? "", signal } = {}) {
  const headers = { "X-Station-Token": token, ...(body && { "Content-Type": "application/json" }) };
  let response, content;
  try {
    // Under `no-referrer`, some browsers send `Origin: null` with a POST.
    const options = { headers, signal, credentials: "omit", referrerPolicy: "same-origin" };
    response = await fetch(`/api/${path}`, body ? { ...options, method: "POST", body: JSON.stringify(body) } : options);
    content = await response.json();
  } catch {
    throw silence();
  }
  if (!response.ok) throw new Refusal(content, response.status);
  return content;
}

// A suspended station still accepts connections. One that is only busy serves its icon, and is waited for.
async function watched(reply) {
  const slow = Symbol();
  for (;;) {
    const result = await Promise.race([reply, new Promise((resolve) => setTimeout(resolve, SLOW_MS, slow))]);
    if (result !== slow) return result;
    const probe = fetch("/icon.svg", { signal: AbortSignal.timeout(SILENT_MS) }).catch(() => Promise.reject(silence()));
    await Promise.race([reply, probe]);
  }
}

export function get(path) {
  const abandon = new AbortController();
  return watched(send(path, null, { signal: abandon.signal })).finally(() => abandon.abort());
}

// Never abandoned, so that a freeze takes hold if the station resumes.
export const post = (path, body = {}) => watched(send(path, body));

export async function connect() {
  const code = location.hash.slice(1);
  if (!code) return;
  history.replaceState(null, "", "/");
  try {
    await watched(send("session", {}, { token: code }).then(({ token }) => sessionStorage.setItem("token", token)));
  } catch (error) {
    if (!sessionStorage.getItem("token")) throw error;
  }
}
