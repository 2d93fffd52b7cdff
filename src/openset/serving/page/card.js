// One group's card. It shows the group as it was when the person last looked, and decides on exactly that.

import { request, send, showProblem, state } from "./api.js";
import { choices } from "./choices.js";
import { button, counted, element, named, number, redraw, say } from "./dom.js";
import { isTicked, letGo, mergeButton, onHeld, tick, tickedIn } from "./holding.js";
import { nameOf, opener } from "./pictures.js";

const TITLES = { "-1": " like no group", 0: " not sorted yet" };
const SPLIT_FROM = 4, SUGGEST_SPLIT_FROM = 20;

/** `queue` can `leave` a card for the next one, and `show` every card afresh. */
export function makeCard(cluster, queue) {
  let members = [], lastTicked = null, isSending = false; // no members while it shows only its sheet
  const shown = () => (members.length ? members : cluster.sheet);
  const whole = () => ({ cluster: cluster.number, token: cluster.token });
  const rest = () => cluster.size - tickedIn(cluster.number).length;
  const which = () => (rest() < cluster.size ? `the other ${number(rest())}` : cluster.size > 1 ? `all ${number(cluster.size)}` : "it");

  const head = element("div", { class: "head" }), tiles = element("div", { class: "tiles" });
  const stale = element("div", { class: "alert row spread", role: "alert", hidden: true },
    "This group has changed, perhaps in another tab.", button("Show it as it is now", queue.show));
  const more = button("", () => showMembers(members.length < cluster.size ? members.length + 1 : 0), { class: "link" });
  const tickAll = button("", () => tick(shown(), !shown().every(isTicked)), { class: "link" });
  const form = choices(decide, which), merge = mergeButton(whole);
  const split = button("Split", () => (letGo(), act("split", { selection: whole() })), { class: "quiet", "data-key": "s", title: "Sort this group into smaller ones" });
  const splitHint = element("span", { class: "note" }, "Not all one kind? Choose Split, or tick the odd ones.");
  form.others.append(split, merge.node);
  const node = element("article", { class: "panel card", tabindex: -1 },
    head, stale, tiles, element("div", { class: "row more" }, more, tickAll, splitHint), form.node);

  async function act(path, body) {
    if (isSending) return false;
    node.ariaBusy = isSending = true;
    const isDone = await send(path, body);
    node.ariaBusy = isSending = false;
    return isDone;
  }

  async function decide(decision, label) {
    const without = tickedIn(cluster.number);
    if (!rest()) return showProblem(new Error("All of these are ticked, so decide on them in the bar at the foot of the page."));
    if (stale.hidden && !without.length) queue.leave(node, decision === "name");
    if (await act("decide", { selection: { ...whole(), without }, decision, label })) form.fill("");
  }

  function tile(item, place, all) {
    function onclick(event) {
      const from = event.shiftKey ? lastTicked ?? place : place;
      tick(all.slice(Math.min(from, place), Math.max(from, place) + 1), event.target.checked);
      lastTicked = place;
    }
    const box = element("input", { type: "checkbox", "aria-label": `Tick ${nameOf(item)}`, onclick });
    return element("div", { class: "tile" }, opener(item, all, { tick, isTicked }), element("label", { class: "tick" }, box));
  }

  async function showMembers(count) {
    const { token } = cluster, found = [];
    try {
      while (found.length < count) {
        const next = await request(`members?${new URLSearchParams({ ...whole(), start: found.length })}`);
        if (!next.length) break;
        found.push(...next);
      }
    } catch (error) {
      return showProblem(error);
    }
    if (token !== cluster.token) return;
    members = found;
    draw();
  }

  function draw() {
    const { size, nearest, nearest_share: share, suggested, is_pinned } = cluster, isGroup = cluster.number > 0;
    redraw(head, [size, nearest, share, suggested], () => [
      element("h2", {}, counted(size, state.noun), TITLES[cluster.number]),
      isGroup && share > 0.5 && element("span", { class: "note" }, "Closest known class: ", element("b", {}, named(nearest))),
      suggested && button(`Perhaps ${suggested}`, () => (form.fill(suggested), form.field.focus()), { class: "link" }),
    ]);
    node.ariaLabel = head.firstChild.textContent;
    redraw(tiles, shown(), () => shown().map(tile));
    say(more, size <= cluster.sheet.length ? "" : members.length >= size ? "Show fewer" : members.length ? "Show more" : `Show more of the ${number(size)}`);
    split.hidden = !cluster.number || size < SPLIT_FROM;
    splitHint.hidden = !isGroup || size < SUGGEST_SPLIT_FROM || is_pinned;
    drawHeld();
  }

  function drawHeld() {
    tiles.querySelectorAll("input").forEach((box, place) => (box.checked = isTicked(shown()[place])));
    say(tickAll, shown().length < 2 ? "" : shown().every(isTicked) ? "Untick these" : `Tick these ${shown().length}`);
    node.classList.toggle("taken", merge.update());
    form.update();
  }

  function update(fresh) {
    const wasOpen = fresh.token !== cluster.token ? members.length : 0;
    if (wasOpen) members = [];
    [cluster, stale.hidden] = [fresh, true];
    draw();
    if (wasOpen) showMembers(Math.min(wasOpen, cluster.size));
    if (form.field.value) form.lookUp(); // the name may have become a class
  }

  onHeld(node, drawHeld);
  return {
    node, update,
    compareWith: (fresh, wasRefused) => (stale.hidden = (isSending && !wasRefused) || fresh?.token === cluster.token),
    // A name that was typed for other pictures must not slide onto these.
    mustStay: () => !stale.hidden && form.field.value !== "",
  };
}
