// A group of inputs that no longer wait. Each of them can be seen, sent back and deleted.

import { request, send, showProblem, state } from "./api.js";
import { ask, button, counted, element, named, number } from "./dom.js";
import { isTable, nameOf, opener, thumbnail } from "./pictures.js";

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
  const key = JSON.stringify([decision, label]), members = [], title = label ?? TITLES[decision];
  const tiles = element("div", { class: "tiles" });
  const more = button("Show", () => show(members.length < size ? members.length + 1 : 0), { class: "quiet" });

  async function erase(count, item) {
    const lasting = learned ? " Versions keep what they have learned from that, but no other model can be taught it." : "";
    if (await ask(`Delete ${counted(count, state.noun)} for good? This cannot be undone.${lasting}`, "Delete")) send("delete", { decision, label, token, item });
  }

  /** Those of the whole group, or of one item. */
  function actions(kind, item) {
    const one = (words, onclick) => button(words, onclick, { class: kind, "aria-label": `${words}: ${item ? nameOf(item) : title}` });
    return [
      decision !== "answered" && one("Send back", () => send("restore", { decision, label, token, item: item?.number })),
      one("Delete", () => erase(item ? 1 : size, item?.number)),
    ];
  }

  async function show(count) {
    const query = new URLSearchParams({ decision, ...(label === null ? {} : { label }) });
    if (more.ariaBusy === "true") return;
    more.ariaBusy = true;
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
    tiles.replaceChildren(...members.map((item) => element("div", { class: "tile" }, opener(item, members), actions("link", item))));
    [more.ariaBusy, more.textContent] = [false, !members.length ? "Show" : members.length < size ? "Show more" : "Hide"];
  }

  if (shownCounts.get(key)) show(Math.min(size, shownCounts.get(key)));
  return element("div", { class: "row decided" },
    element("span", { class: "small-tiles" }, isTable() ? [] : group.digests.map((digest) => thumbnail(digest))),
    element("span", { class: "grow" }, element("b", {}, named(title)), element("br"), element("span", { class: "note" }, facts.filter(Boolean).join(", "))),
    element("span", { class: "row others" }, more, actions("quiet")),
    tiles);
}
