// Talking to the service, and keeping the page in step with it.

import { byId, sentence } from "./dom.js";

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 2500;
const UNREACHABLE = "The service cannot be reached. Check your connection, and then whether your last step was saved.";
const SIGN_IN = "The service does not know you. Reload the page, and give the token as the password.";
const PLAIN = { 401: SIGN_IN, 413: "That is too large for the service.", 429: "The service is busy. Try again in a moment.",
  500: "Something went wrong in the service. Its log says more.", 502: UNREACHABLE, 503: UNREACHABLE, 504: UNREACHABLE };

// Undo belongs to a tab. A duplicated tab inherits the storage, so it holds the name only
// between one page leaving and the next one loading.
export const tab = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new Uint32Array(2)).join("");
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));

export const wanted = { clusters: 20 };
export let state = null;
const listeners = [];
let timer, lastAsked = 0, hasActed = false, wasRefused = false, hasEnded = false, sending = Promise.resolve();

/** A listener gets the state, whether this tab has acted since the last state, and whether that was refused. */
export const onState = (listener) => listeners.push(listener);
// `fetch` refuses an address that holds the token, as the page's own may.
export const address = (path) => new URL(`review/${path}`, location.origin + location.pathname);

/** Its error has words for a person. */
export async function request(path, options) {
  const response = await fetch(address(path), options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  const detail = typeof content?.detail === "string" ? sentence(content.detail) : "The service refused that.";
  throw new Error(PLAIN[response.status] ?? detail);
}

export async function refresh() {
  clearTimeout(timer);
  const asked = ++lastAsked;
  const fresh = await request(`state?tab=${tab}&clusters=${wanted.clusters}`).catch(() => null);
  if (asked !== lastAsked || hasEnded) return;
  byId("offline").hidden = fresh !== null;
  state = fresh ?? state;
  const isBusy = fresh?.sorting.busy || fresh?.learning.busy;
  timer = setTimeout(poll, isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
  if (!fresh) return;
  const own = [hasActed, wasRefused];
  hasActed = wasRefused = false;
  for (const listener of listeners) listener(state, ...own);
}

function poll() {
  if (document.hidden) timer = setTimeout(poll, BUSY_POLL_MS);
  else refresh();
}

export function showProblem(error) {
  byId("problem").hidden = !error;
  byId("problem").firstChild.textContent = error?.message ?? "";
}

/** Resolves to the answer, or to false after a refusal, once the page shows the new state. Steps go in order. */
export function send(path, body = {}) {
  showProblem(null);
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ tab, ...body }) };
  return (sending = sending.then(async () => {
    const answer = await request(path, options).then((content) => content ?? true, (error) => (showProblem(error), false));
    hasEnded ||= path === "finish" && answer !== false;
    [hasActed, wasRefused] = [true, answer === false];
    await refresh().catch(reportError); // a fault in drawing must not stop the later steps
    return answer;
  }));
}
