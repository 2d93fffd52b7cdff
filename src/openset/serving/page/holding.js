// What the reviewer has in hand: ticked pictures, or a group that is to be merged.

import { send, state } from "./api.js";
import { choices } from "./choices.js";
import { button, byId, counted, element, number } from "./dom.js";

const ticked = new Map(); // each item's cluster
let merging = null; // a cluster's selection
let source = null; // the card that the person was in
const drawers = new WeakMap(), bar = byId("picked"), title = element("b", { role: "status" });
const form = choices((decision, label) => putDown("decide", { decision, label }), () => (ticked.size > 1 ? `these ${number(ticked.size)}` : "it"));
form.others.append(button("Make a group", () => putDown("move"), { class: "quiet" }));
bar.append(title, form.node, button("Cancel", letGo, { class: "quiet" }));

export const onHeld = (card, draw) => drawers.set(card, draw);
export const isTicked = (item) => ticked.has(item.number);
export const tickedIn = (cluster) => [...ticked].filter(([, own]) => own === cluster).map(([item]) => item);

export function tick(items, isOn) {
  merging = null;
  for (const item of items) isOn ? ticked.set(item.number, item.cluster) : ticked.delete(item.number);
  source = document.activeElement.closest(".card") ?? source;
  showHeld();
}

export function letGo() {
  if (bar.contains(document.activeElement)) (source?.isConnected ? source : byId("queue-title")).focus({ preventScroll: true });
  ticked.clear();
  merging = null;
  form.fill("");
  showHeld();
}

async function putDown(path, more) {
  if (bar.ariaBusy === "true") return;
  bar.ariaBusy = true;
  const isDone = await send(path, { selection: merging ?? { items: Object.fromEntries(ticked) }, ...more });
  bar.ariaBusy = false;
  if (isDone || path === "move") letGo(); // a name that was refused stays to be mended
}

/** The button on each card: it takes the group in hand, or puts down what is there. */
export function mergeButton(whole) {
  const isTaken = () => merging?.cluster === whole().cluster;
  function onclick() {
    if (isTaken()) return letGo();
    if (merging || ticked.size) return putDown("move", { target: whole() });
    merging = whole();
    showHeld();
  }
  const node = button("", onclick, { "data-key": "m" });
  /** Returns whether the group is in hand. */
  function update() {
    const { cluster } = whole();
    node.hidden = cluster <= 0 || (ticked.size > 0 && tickedIn(cluster).length === ticked.size);
    node.className = (merging || ticked.size) && !isTaken() ? "" : "quiet";
    node.textContent = isTaken() ? "Do not merge" : merging ? "Merge into this" : ticked.size ? `Move ${number(ticked.size)} here` : "Merge";
    return isTaken();
  }
  return { node, update };
}

function showHeld() {
  for (const card of document.querySelectorAll(".card")) drawers.get(card)();
  bar.hidden = !merging && !ticked.size;
  form.node.hidden = merging !== null;
  title.textContent = merging ? "Choose the group to merge it into." : ticked.size ? `${counted(ticked.size, state.noun)} ticked` : "";
  form.update();
}

addEventListener("hashchange", () => bar.isConnected && letGo());
