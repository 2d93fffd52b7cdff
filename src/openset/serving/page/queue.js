// The Review section: the groups, largest first, and sorting them.
//
// The cards change only when this tab acts. A poll marks a card whose group has changed, and moves nothing.

import { address, onState, refresh, send, state, wanted } from "./api.js";
import { makeCard } from "./card.js";
import { knownNames } from "./choices.js";
import { byId, counted, element, isOpen, named, note, number, redraw, say } from "./dom.js";
import { letGo } from "./holding.js";
import { unlearned } from "./learning.js";

const MOST_CHIPS = 12;
const list = byId("clusters"), cards = new Map();
let isDue = true; // to show the cards afresh
let isSorting = false, sortedAt = null; // how many were unsorted when the page last sorted by itself

async function sort(step, more) {
  letGo();
  list.inert = true;
  await send("sort", { step, ...more });
  isSorting = true;
  refresh();
}

function showAfresh() {
  letGo();
  showCards(state, true);
  showTotals(state);
}

function setCurrent(card) {
  for (const other of list.children) other.classList.toggle("current", other === card);
}

/** At once, so that on a slow network the next name is not typed into the card that is going. */
function leave(card, toField) {
  const next = card.nextElementSibling ?? card.previousElementSibling;
  ((toField && next?.querySelector("[data-key=n]")) || next || byId("queue-title")).focus({ preventScroll: true });
}

byId("fewer").onclick = () => sort(-1);
byId("more").onclick = () => sort(1);
byId("more-clusters").onclick = () => ((wanted.clusters += 20), (isDue = true), refresh());
list.addEventListener("focusin", (event) => setCurrent(event.target.closest(".card")));
addEventListener("hashchange", () => (isDue = true));

// Where sorting is impossible, the unsorted ones must be seen as they are.
const cannotSort = (state) => state.sorting.error !== null || !state.store.is_writable;
const listed = (state) => state.clusters.filter((cluster) => cluster.number !== 0 || cannotSort(state));

function showCards(state, isAsked) {
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  const place = [...list.children].indexOf(focused?.closest(".card"));
  const fresh = new Map(listed(state).map((cluster) => [cluster.number, cluster]));
  const stays = (card) => !isAsked && card.mustStay();
  for (const [key, card] of cards) if (!fresh.has(key) && !stays(card)) (card.node.remove(), cards.delete(key));
  [...fresh.values()].forEach((cluster, index) => {
    if (!cards.has(cluster.number)) cards.set(cluster.number, makeCard(cluster, { leave, show: showAfresh }));
    const card = cards.get(cluster.number);
    if (!stays(card)) card.update(cluster);
    if (list.children[index] !== card.node) list.insertBefore(card.node, list.children[index] ?? null);
  });
  if (focused && !list.contains(document.activeElement)) {
    (focused.isConnected ? focused : list.children[place] ?? list.lastElementChild ?? byId("queue-title")).focus({ preventScroll: true });
  }
  if (!list.querySelector(".current")) setCurrent(list.firstElementChild);
}

function emptyState({ noun, features, store, review, decided, model }) {
  const title = (text) => element("h2", {}, text), link = (view, text) => element("a", { class: "button primary", href: `#${view}` }, text);
  if (unlearned(decided)) {
    return [title("All reviewed"), element("p", {}, `The model can now learn from your ${counted(unlearned(decided), noun)}.`),
      review ? note("Choose Finish to save the new model.") : link("learn", "Go on to Learn")];
  }
  if (review) {
    return [title(review.rejected ? "Nothing is left to review" : "The model rejected nothing"),
      element("p", {}, `It read ${counted(review.read, noun)}, and called ${review.rejected ? number(review.rejected) : "none"} of them unknown. Choose Finish to end.`)];
  }
  if (!store.keeps_images) return [title("This service keeps nothing"), note("It was started with --no-images. Monitor still counts the inputs.")];
  const row = JSON.stringify([Object.fromEntries(features.map((name) => [name, 0]))]).replaceAll("'", "\\u0027");
  const body = features.length ? `--json '${row}'` : "--data-binary @photo.jpg";
  return [
    title(`Send it a ${noun}`),
    element("p", {}, `The model knows ${counted(model.classes.length, "class")}. Each ${noun} that it cannot name waits here for you. Your camera or program sends one like this:`),
    element("pre", {}, `curl ${state.needs_token ? '-H "Authorization: Bearer $OPENSET_TOKEN" ' : ""}${body} ${address("../predict")}`),
    link("try", `Try a ${noun} from here`),
  ];
}

function showProgress({ waiting }) {
  const total = waiting ? Math.max(waiting, +sessionStorage.getItem("most waiting")) : 0;
  sessionStorage.setItem("most waiting", total);
  const [bar, words] = byId("progress").children;
  [byId("progress").hidden, bar.max, bar.value] = [!waiting, total || 1, total - waiting];
  say(words, `${number(total - waiting)} of ${number(total)} done`);
}

function showTotals(state) {
  const { waiting, noun, unsorted, sorting, review } = state;
  say(byId("waiting"), waiting ? number(waiting) : "");
  say(byId("queue-title"), waiting ? `${counted(waiting, noun)} to review` : "Nothing is waiting");
  const earlier = review?.earlier ? ` ${number(review.earlier)} of them are from an earlier review of other inputs.` : "";
  say(byId("queue-note"), sorting.busy ? "Sorting them into groups…" : sorting.error
    ?? (waiting ? `The model could not name these, so it grouped them by their looks. Each group shows its most typical ${noun} first.${earlier}` : ""));
  showProgress(state);
  const names = state.decided.filter((group) => group.label && group.learned + group.skipped < group.size);
  byId("named").hidden = !names.length;
  redraw(byId("named"), names, () => ["Named:", ...names.slice(0, MOST_CHIPS).map(({ label, size }) => element("span", {}, named(label), ` · ${number(size)}`)),
    element("a", { href: "#learn" }, "See or correct them")]);

  const hasOthers = listed(state).some((cluster) => !cards.has(cluster.number)), [words, action] = byId("arrivals").children;
  byId("arrivals").hidden = list.inert || !(hasOthers || (unsorted && !cannotSort(state)));
  say(words, hasOthers ? "The groups have changed, perhaps in another tab." : `${counted(unsorted, `new ${noun}`)} not sorted yet.`);
  say(action, hasOthers ? "Show them as they are now" : "Sort into the groups");
  action.onclick = hasOthers ? showAfresh : () => sort(0);

  byId("sorters").hidden = byId("help").hidden = !cards.size;
  byId("fewer").disabled = byId("more").disabled = sorting.busy;
  byId("more-clusters").hidden = state.n_clusters <= wanted.clusters;
  byId("empty").hidden = waiting > 0 || cards.size > 0;
  redraw(byId("empty"), [state.decided, state.model.id], () => emptyState(state));
}

onState((state, isOwn, wasRefused) => {
  const options = (names) => names.map((value) => element("option", { value }));
  redraw(byId("names"), knownNames(), () => options(knownNames()));
  redraw(byId("answers"), knownNames(), () => options(["unknown", ...knownNames()]));
  const hasSorted = isSorting && !state.sorting.busy;
  if (hasSorted) isSorting = list.inert = false;
  list.ariaBusy = list.inert;
  const isShown = isDue || isOwn || hasSorted || !cards.size;
  if (wasRefused || !isShown) for (const [key, card] of cards) card.compareWith(state.clusters.find((cluster) => cluster.number === key), wasRefused);
  if (isShown) showCards(state, false);
  // The page sorts by itself only where that cannot reshuffle what somebody is looking at.
  const isWorthSorting = (!cards.size || (isDue && 2 * state.unsorted > state.waiting)) && state.unsorted !== sortedAt;
  if (isWorthSorting && state.unsorted && state.store.is_writable && isOpen("review") && !state.sorting.busy && !list.inert) {
    sortedAt = state.unsorted;
    sort(0, { tab: null });
  }
  if (!state.unsorted) sortedAt = null;
  isDue = false;
  showTotals(state);
});
