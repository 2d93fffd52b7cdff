// An input as the page shows it: a picture that opens large, or the cells of a table's row.

import { address, request, state } from "./api.js";
import { button, byId, element } from "./dom.js";

const MOST_CELLS = 12;
const viewer = byId("viewer"), box = viewer.querySelector("input");
let showing = null; // the items, the place among them, and how to tick one

export const isTable = () => state.features.length > 0;
export const nameOf = (item) => (/^\d+(#|$)/.test(item.name) ? `${state.noun} ${item.number}` : item.name);
const asLines = (pairs) => pairs.slice(0, MOST_CELLS).map((pair) => pair.join(": ")).join("\n") + (pairs.length > MOST_CELLS ? "\n…" : "");

export function thumbnail(digest, name = "") {
  if (!isTable()) return element("img", { src: address(`pictures/${digest}`), alt: name, loading: "lazy" });
  const cells = element("span", { class: "cells" }, "…");
  function show(row) {
    cells.textContent = asLines(Object.entries(row));
    cells.title = Object.entries(row).map((pair) => pair.join(": ")).join(", ");
  }
  request(`pictures/${digest}`).then(show, () => (cells.textContent = "No longer kept"));
  return cells;
}

/** Of an input that is not in the store: a picture's data, or a row's cells. */
export const preview = (content, alt) => (isTable()
  ? element("span", { class: "cells" }, asLines(content.map((cell, column) => [state.features[column], cell])))
  : element("img", { src: content, alt }));

/** `all` are the items beside it. With `ticking`, the large view can tick them. */
export function opener(item, all, ticking) {
  function open() {
    if (isTable()) return;
    showLarge({ all, place: all.indexOf(item), ticking });
    viewer.showModal();
  }
  return button(thumbnail(item.digest, nameOf(item)), open, { class: "picture", title: nameOf(item) });
}

function showLarge(wanted) {
  const { all, place, ticking } = (showing = wanted), item = all[place], picture = viewer.querySelector("img");
  picture.removeAttribute("src"); // or the last one shows until this one has come
  picture.src = address(`pictures/${item.digest}?large=true`);
  viewer.querySelector("p").textContent = `${place + 1} of ${all.length}: ${nameOf(item)}`;
  box.parentElement.hidden = !ticking;
  box.checked = ticking?.isTicked(item);
}

const turn = (by) => showLarge({ ...showing, place: (showing.place + by + showing.all.length) % showing.all.length });
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
box.onchange = () => showing.ticking.tick([showing.all[showing.place]], box.checked);
viewer.onclick = ({ target }) => void (target === viewer && viewer.close());
viewer.onkeydown = ({ key }) => {
  if (key === "ArrowLeft" || key === "ArrowRight") turn(key === "ArrowRight" ? 1 : -1);
  if (key === "x" && showing.ticking) box.click();
};
