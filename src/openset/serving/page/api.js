// Talking to the service, and keeping the page in step with it.

import { byId } from "./dom.js";

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 2500;

// Undo belongs to a tab. A duplicated tab inherits the storage, so it holds the name only
// between one page leaving and the next one loading.
export const tab = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new Uint32Array(2)).join("");
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));

export const wanted = { clusters: 20 };
export let state = null;
const listeners = [];
let timer, lastAsked = 0, hasEnded = false;

export const onState = (listener) => listeners.push(listener);
// `fetch` refuses an address that holds the token, as the page's own may.
export const address = (path) => new URL(`review/${path}`, location.origin + location.pathname);

export async function request(path, options) {
  const response = await fetch(address(path), options);
  const content = await response.json().catch(() => null);
  if (response.ok) return content;
  const detail = content?.detail;
  throw new Error(typeof detail === "string" ? detail : `The service refused that (${response.status}).`);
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
  if (fresh) for (const listener of listeners) listener(state);
}

function poll() {
  if (document.hidden) timer = setTimeout(poll, BUSY_POLL_MS);
  else refresh();
}

export function showProblem(error) {
  byId("problem").hidden = !error;
  const lost = "The service did not answer, so that may not have been saved.";
  byId("problem").firstChild.textContent = error instanceof TypeError ? lost : error?.message;
}

/** Returns the answer, or false if the request failed. The page then shows the new state. */
export async function send(path, body = {}) {
  showProblem(null);
  const options = { method: "POST", headers: { "Content-Type": "application/json" } };
  let answer = false;
  try {
    answer = (await request(path, { ...options, body: JSON.stringify({ tab, ...body }) })) ?? true;
  } catch (error) {
    showProblem(error);
  }
  hasEnded ||= path === "finish" && answer !== false;
  await refresh();
  return answer;
}
