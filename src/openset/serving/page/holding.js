// What the reviewer has in hand: picked pictures, or a cluster that is to be merged.

import { send, state } from "./api.js";
import { choices } from "./choices.js";
import { button, byId, counted, element } from "./dom.js";

const picked = new Map(); // each item's cluster
let merging = null; // a cluster's selection
const bar = byId("picked");
const title = element("b");

export const isHolding = () => merging !== null || picked.size > 0;
const selection = () => merging ?? { items: Object.fromEntries(picked) };

export function pick(item, isPicked) {
  merging = null;
  if (isPicked) picked.set(item.number, item.cluster);
  else picked.delete(item.number);
  showHeld();
}

export function letGo() {
  picked.clear();
  merging = null;
  showHeld();
}

/** The button on each cluster: it takes the cluster in hand, or puts down what is there. */
export async function takeOrPutDown(own) {
  if (!isHolding()) merging = own;
  else if (merging?.cluster !== own.cluster) await send("move", { selection: selection(), target: own.cluster }).then(letGo);
  else merging = null;
  showHeld();
}

export function showHeld() {
  for (const box of document.querySelectorAll(".tile input")) box.checked = picked.has(+box.value);
  for (const card of document.querySelectorAll(".cluster")) {
    const number = +card.dataset.number, control = card.querySelector("[data-key=m]");
    const isTaken = merging?.cluster === number;
    const isSource = picked.size > 0 && [...picked.values()].every((cluster) => cluster === number);
    card.classList.toggle("taken", isTaken);
    control.hidden = number <= 0 || isSource;
    control.classList.toggle("primary", isHolding() && !isTaken);
    control.textContent = isTaken ? "Do not merge"
      : merging ? "Merge into this" : picked.size ? `Move ${picked.size} here` : "Merge…";
  }
  const mode = merging ? "merging" : picked.size ? "picking" : "";
  title.textContent = merging ? "Choose the cluster to merge it into." : `${counted(picked.size, state.noun)} picked`;
  bar.hidden = !mode;
  if (bar.dataset.mode === mode) return;
  bar.dataset.mode = mode;
  const apart = () => send("move", { selection: selection() }).then(letGo);
  const controls = merging ? [] : [choices(selection, letGo), button("Make a cluster", apart)];
  bar.replaceChildren(title, ...controls, button("Cancel", letGo));
}
