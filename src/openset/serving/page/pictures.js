// A reject as the page shows it: a picture that opens large, or the cells of a table's row.

import { address, request, state } from "./api.js";
import { button, byId, element } from "./dom.js";

const viewer = byId("viewer");
viewer.addEventListener("click", (event) => event.target === viewer && viewer.close());

export const isTable = () => state.features.length > 0;

export function thumbnail(digest, name = "") {
  if (!isTable()) return element("img", { src: address(`pictures/${digest}`), alt: name, loading: "lazy" });
  const cells = element("span", { class: "cells" });
  const show = (row) => (cells.textContent = Object.entries(row).map((pair) => pair.join(": ")).join("\n"));
  request(`pictures/${digest}`).then(show, () => (cells.textContent = "No longer kept"));
  return cells;
}

export const nameOf = (item) => (/^\d+$/.test(item.name) ? `${state.noun} ${item.number}` : item.name);
export const opener = (item) => button(thumbnail(item.digest, nameOf(item)), () => openLarge(item), { title: nameOf(item) });

function openLarge(item) {
  if (isTable()) return;
  const picture = viewer.querySelector("img");
  picture.removeAttribute("src"); // or the last one shows until this one has come
  picture.src = address(`pictures/${item.digest}?large=true`);
  viewer.querySelector("span").textContent = nameOf(item);
  viewer.showModal();
}
