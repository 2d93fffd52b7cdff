// The Review section: the clusters, largest first, and sorting them.

import { onState, refresh, send, wanted } from "./api.js";
import { knownNames } from "./choices.js";
import { makeCard } from "./cluster.js";
import { byId, counted, element, number, redraw, say } from "./dom.js";
import { letGo, showHeld } from "./holding.js";

const list = byId("clusters"), cards = new Map();
let sortedAt = null; // how many were unsorted when this page last asked by itself

function sort(step) {
  letGo();
  return send("sort", { step });
}

byId("sort").onclick = () => sort(0);
byId("coarser").onclick = () => sort(-1);
byId("finer").onclick = () => sort(1);
byId("more-clusters").onclick = () => ((wanted.clusters += 20), refresh());

function noteOn(state) {
  if (state.sorting.busy) return "Sorting the rejects into clusters…";
  if (state.sorting.error) return state.sorting.error;
  if (state.waiting) return "Each cluster shows its most typical member first, and its least typical last. Tick single ones to deal with them apart.";
  if (!state.store.keeps_images) return "This service was started with --no-images, so it keeps no rejects.";
  return state.decided.length ? "Go on to Learn, to teach the model what you have decided."
    : "What the model cannot name will appear here.";
}

function showCards(clusters) {
  const place = [...list.children].findIndex((node) => node.contains(document.activeElement));
  const numbers = new Set(clusters.map((cluster) => cluster.number));
  for (const [key, { node }] of cards) {
    // Taken from under a typing hand, the next letters would be shortcuts. Naming it is refused.
    if (!numbers.has(key) && !node.querySelector("[data-key=n]:focus")) (node.remove(), cards.delete(key));
  }
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  clusters.forEach((cluster, index) => {
    if (!cards.has(cluster.number)) cards.set(cluster.number, makeCard(cluster.number));
    const { node, update } = cards.get(cluster.number);
    update(cluster);
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
  });
  // Whoever works by keyboard goes on with the cluster that took the place of theirs.
  if (place >= 0 && !list.contains(document.activeElement)) {
    (focused?.isConnected ? focused : list.children[place] ?? list.lastElementChild)?.focus({ preventScroll: true });
  }
}

onState((state) => {
  const inClusters = state.n_clusters ? `, in ${counted(state.n_clusters, "cluster")}` : "";
  const waiting = `${counted(state.waiting, `rejected ${state.noun}`)}${inClusters}`;
  say(byId("queue-title"), state.waiting ? waiting : "Nothing is waiting");
  say(byId("queue-note"), noteOn(state));
  say(byId("waiting"), state.waiting ? number(state.waiting) : "");
  say(byId("sort"), state.unsorted ? `Sort in ${number(state.unsorted)} new` : "");
  byId("sorters").hidden = byId("keys").hidden = !state.waiting;
  for (const id of ["sort", "coarser", "finer"]) byId(id).disabled = state.sorting.busy;
  list.setAttribute("aria-busy", state.sorting.busy);
  byId("more-clusters").hidden = state.n_clusters <= wanted.clusters;
  redraw(byId("names"), knownNames(), () => knownNames().map((value) => element("option", { value })));
  redraw(byId("answers"), knownNames(), () => ["unknown", ...knownNames()].map((value) => element("option", { value })));
  showCards(state.clusters);
  showHeld();

  // Later arrivals wait for the button, so that nothing is reshuffled under the reviewer's hands.
  const isDue = sortedAt === null || (!state.n_clusters && sortedAt !== state.unsorted);
  if (isDue && !state.sorting.busy) {
    sortedAt = state.unsorted;
    if (state.unsorted && state.store.is_writable) send("sort");
  }
});
