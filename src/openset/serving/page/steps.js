// Undo and Redo, and the bar that names each step for a few seconds.

import { onState, send, state } from "./api.js";
import { byId, say } from "./dom.js";
import { letGo } from "./holding.js";

const SHOWN_MS = 7000, WORDS = { undo: "Undo", redo: "Redo" };
const toast = byId("toast");
let timer, latest = null, isReversing = false;

function announce(words, way) {
  say(toast.firstChild, words);
  toast.lastChild.textContent = WORDS[way];
  toast.lastChild.onclick = () => reverse(way);
  toast.hidden = false;
  clearTimeout(timer);
  timer = setTimeout(() => (toast.hidden = true), SHOWN_MS);
}

export async function reverse(way) {
  const step = state?.[way];
  if (!step || isReversing) return;
  isReversing = true;
  letGo();
  toast.hidden = true;
  if (await send(way, { number: step.number })) {
    announce(`${way === "undo" ? "Undone" : "Redone"}: ${step.words}`, way === "undo" ? "redo" : "undo");
  }
  isReversing = false;
}

for (const way of Object.keys(WORDS)) byId(way).onclick = () => reverse(way);

onState((state) => {
  for (const [way, words] of Object.entries(WORDS)) {
    byId(way).disabled = !state[way];
    byId(way).title = byId(way).ariaLabel = state[way] ? `${words}: ${state[way].words}` : words;
  }
  const highest = Math.max(state.undo?.number ?? 0, state.redo?.number ?? 0);
  if (latest !== null && state.undo?.number > latest) announce(state.undo.words, "undo");
  latest = Math.max(latest, highest);
});
