// A group of rejects that no longer wait. Each of them can be seen, and deleted.

import { request, send, showProblem, state } from "./api.js";
import { button, counted, element, number } from "./dom.js";
import { isTable, opener, thumbnail } from "./pictures.js";

const TITLES = { reject: "Keep rejecting", discard: "Discarded", answered: "Answered by the live version" };
const shownCounts = new Map(); // by group, so that a group stays open when it is drawn again

export function groupRow(group) {
  const { decision, label, size, token, learned, skipped } = group;
  const isNew = decision === "name" && !state.model.classes.includes(label) && skipped < size;
  const facts = [
    counted(size, state.noun), isNew && "a new class",
    learned && (learned < size ? `${number(learned)} learned` : "learned"),
    skipped && `${number(skipped)} not learned, because ${group.reasons.replace(",", ", or ")}`,
  ];
  const key = JSON.stringify([decision, label]), members = [];
  const tiles = element("div", { class: "tiles" });
  const more = button("Show", () => show(members.length < size ? members.length + 1 : 0));

  function erase(count, item) {
    const lasting = learned ? " Versions keep what they have learned from that, but no other model can be taught it." : "";
    if (confirm(`Delete ${counted(count, state.noun)} for good?${lasting}`)) send("delete", { decision, label, token, item });
  }

  async function show(count) {
    const query = new URLSearchParams({ decision, ...(label === null ? {} : { label }) });
    more.disabled = true;
    try {
      if (!count) members.length = 0;
      while (members.length < count) {
        const next = await request(`group?${query}&start=${members.length}`);
        if (!next.length) break;
        members.push(...next);
      }
    } catch (error) {
      showProblem(error);
    }
    shownCounts.set(key, members.length);
    tiles.replaceChildren(...members.map((item) =>
      element("div", { class: "tile" }, opener(item), button("Delete", () => erase(1, item.number), { class: "link" }))));
    [more.disabled, more.textContent] = [false, !members.length ? "Show" : members.length < size ? "Show more" : "Hide"];
  }

  if (shownCounts.get(key)) show(Math.min(size, shownCounts.get(key)));
  return element("div", { class: "row decided" },
    element("span", { class: "small-tiles" }, isTable() ? [] : group.digests.map((digest) => thumbnail(digest))),
    element("span", { class: "grow" }, element("b", {}, label ?? TITLES[decision]), element("br"),
      element("span", { class: "note" }, facts.filter(Boolean).join(", "))),
    more,
    decision !== "answered" && button("Send back", () => send("restore", { decision, label }), { title: "Back to the queue" }),
    button("Delete for good", () => erase(size)),
    tiles);
}
