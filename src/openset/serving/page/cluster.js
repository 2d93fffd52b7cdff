// One cluster's card.

import { request, showProblem, state } from "./api.js";
import { choices } from "./choices.js";
import { button, counted, element, number, percent, redraw } from "./dom.js";
import { pick, showHeld, takeOrPutDown } from "./holding.js";
import { nameOf, opener } from "./pictures.js";

const TITLES = { "-1": " like no cluster", 0: " not sorted yet" };

function tile(item) {
  const onchange = (event) => pick(item, event.target.checked);
  return element("div", { class: "tile" },
    opener(item),
    element("input", { type: "checkbox", value: item.number, "aria-label": `Pick ${nameOf(item)}`, onchange }));
}

/** The card stays while its members change, so that a half-typed name does too. */
export function makeCard(clusterNumber) {
  let cluster, members = []; // none while it shows only its sheet
  const selection = () => ({ cluster: cluster.number, token: cluster.token });
  const head = element("div", { class: "head" }), tiles = element("div", { class: "tiles" });
  const more = button("", showMore, { class: "link" });
  const form = choices(selection, () => {});
  form.append(button("Merge…", () => takeOrPutDown(selection()), { "data-key": "m" }));
  const node = element("article", { class: "cluster", tabindex: -1, "data-number": clusterNumber }, head, tiles, more, form);

  async function showMore() {
    try {
      const start = members.length < cluster.size ? members.length : null;
      members = start === null ? [] : [...members, ...(await request(`members?cluster=${cluster.number}&start=${start}`))];
      update(cluster);
      showHeld();
    } catch (error) {
      showProblem(error);
    }
  }

  function suggest() {
    const input = form.querySelector("input");
    input.value = cluster.suggested;
    input.dispatchEvent(new Event("input"));
    input.focus();
  }

  function update(fresh) {
    if (fresh.token !== cluster?.token) members = [];
    cluster = fresh;
    const { size, nearest, nearest_share: share, suggested } = cluster;
    redraw(head, [size, nearest, share, suggested], () => [
      element("h2", {}, counted(size, state.noun), TITLES[cluster.number]),
      cluster.number > 0 && element("span", { class: "note" }, "Nearest known class: ", element("b", {}, nearest), ` (${percent(share)} of them)`),
      suggested && button(`Perhaps ${suggested}`, suggest, { class: "link" }),
    ]);
    const shown = members.length ? members : cluster.sheet;
    redraw(tiles, shown, () => shown.map(tile));
    more.hidden = size <= cluster.sheet.length;
    more.textContent = members.length >= size ? "Show fewer" : `Show more of the ${number(size)}`;
  }

  return { node, update };
}
