// The Try section: one picture or row, which the service neither keeps nor counts.

import { onState, request } from "./api.js";
import { byId, element, redraw } from "./dom.js";

const note = (text) => element("p", { class: "note" }, text);

function verdict({ label, nearest, error, picture, heat }) {
  if (error) return [element("p", { class: "alert" }, `It cannot be read: ${error}.`)];
  const key = label ? "Blue shows what speaks for that class." : "Orange shows where it is least like that class.";
  return [
    element("h2", {}, label ? `It is ${label}` : "It is unknown"),
    !label && element("p", {}, "The nearest known class is ", element("b", {}, nearest), "."),
    typeof picture === "string" && element("div", { class: "pair" },
      element("img", { src: picture, alt: "The picture, as the model sees it" }), heat && element("img", { src: heat, alt: "Heat map" })),
    heat && note(key),
  ].filter(Boolean);
}

async function tryOut(body, type) {
  location.hash = "#try";
  byId("tried").replaceChildren(note("Looking…"));
  try {
    const answer = await request("try", { method: "POST", headers: { "Content-Type": type }, body });
    byId("tried").replaceChildren(...verdict(answer));
  } catch (error) {
    byId("tried").replaceChildren(element("p", { class: "alert" }, `That did not work: ${error.message}`));
  }
}

const tryFile = (file) => file && tryOut(file, "application/octet-stream");
byId("file").onchange = ({ target }) => tryFile(target.files[0]);
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  tryFile(event.dataTransfer.files[0]);
});

const form = byId("row-form");
onState(({ features }) => {
  byId("drop").hidden = features.length > 0;
  form.hidden = !features.length;
  redraw(form, features, () => [
    ...features.map((name) => element("label", {}, name, element("input"))),
    element("button", { class: "primary" }, "Try this row"),
  ]);
  form.onsubmit = (event) => {
    event.preventDefault();
    const cells = [...form.querySelectorAll("input")].map((input, index) => [features[index], input.value]);
    tryOut(JSON.stringify([Object.fromEntries(cells)]), "application/json");
  };
});
