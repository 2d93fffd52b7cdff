// The Try section: one picture or row, which the service keeps only with its right answer.

import { onState, refresh, request, state, tab } from "./api.js";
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

function feedback(options) {
  const field = element("input", { list: "answers", required: true, maxlength: 100, autocomplete: "off", placeholder: "A name, or unknown", "aria-label": "The right answer" });
  const said = element("p", { class: "note" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const [{ label }] = await request(`../feedback?${new URLSearchParams({ label: field.value, tab })}`, options);
      said.replaceChildren(`Saved as “${label}”. The next version learns it under `, element("a", { href: "#learn" }, "Learn"), ".");
    } catch (error) {
      said.replaceChildren(element("span", { class: "alert" }, `That was not saved: ${error.message}`));
    }
    refresh();
  }
  return [element("form", { class: "row", onsubmit }, field, element("button", {}, "Give the right answer")), said];
}

let lastTried = 0;

async function tryOut(body, type) {
  const tried = ++lastTried, options = { method: "POST", headers: { "Content-Type": type }, body };
  location.hash = "#try";
  byId("tried").replaceChildren(note("Looking…"));
  try {
    const answer = await request("try", options);
    // An answer must not be given for a picture that a later one has replaced.
    if (tried === lastTried) byId("tried").replaceChildren(...verdict(answer), ...(answer.error || !state.store.keeps_images ? [] : feedback(options)));
  } catch (error) {
    byId("tried").replaceChildren(element("p", { class: "alert" }, `That did not work: ${error.message}`));
  }
}

const tryFile = (file) => file && tryOut(file, "application/octet-stream");
byId("file").onchange = ({ target }) => {
  tryFile(target.files[0]);
  target.value = ""; // so that the same file can be tried on another version
};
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
