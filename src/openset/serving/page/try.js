// The Try section: one picture or row, which the service keeps only with its right answer.

import { onState, refresh, request, state, tab } from "./api.js";
import { byId, element, named, note, redraw, sentence } from "./dom.js";

const failure = (name, words) => element("p", { class: "alert" }, name && [named(name), ": "], words);

function verdict({ label, nearest, picture, heat, version }, name) {
  const key = label ? "Blue shows what speaks for that class." : "Orange shows where it is least like that class.";
  return [
    element("h2", {}, "It is ", named(label ?? "unknown")),
    note(name && [named(name), ", "], `as version ${version} sees it`),
    !label && element("p", {}, "The closest known class is ", element("b", {}, named(nearest)), "."),
    typeof picture === "string" && element("div", { class: "pair" },
      element("img", { src: picture, alt: "The picture, as the model sees it" }), heat && element("img", { src: heat, alt: "Heat map" })),
    heat && note(key),
  ];
}

function feedback(options) {
  const field = element("input", { list: "answers", required: true, maxlength: 100, autocomplete: "off", dir: "auto", placeholder: "A name, or unknown", "aria-label": "The right answer" });
  const said = element("p", { class: "note" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const [{ label }] = await request(`../feedback?${new URLSearchParams({ label: field.value, tab })}`, options);
      said.replaceChildren(`Saved as “${label}”. The next version learns it under `, element("a", { href: "#learn" }, "Learn"), ".");
    } catch (error) {
      said.replaceChildren(element("span", { class: "caution" }, `That was not saved. ${error.message}`));
    }
    refresh();
  }
  return [element("form", { class: "row", onsubmit }, field, element("button", {}, "Give the right answer")), said];
}

let lastTried = 0;

async function answerFor(options, name) {
  if (options.body.size === 0) return failure(name, "This file is empty.");
  const answer = await request("try", options);
  if (answer.error) return failure(name, name ? "This is not a picture, or the file is damaged." : sentence(answer.error));
  return element("div", { class: "panel" }, verdict(answer, name), state.store.keeps_images && feedback(options));
}

async function tryOut(body, type, name) {
  const tried = ++lastTried;
  location.hash = "#try";
  byId("tried").replaceChildren(note("Looking…"));
  const shown = await answerFor({ method: "POST", headers: { "Content-Type": type }, body }, name).catch((error) => failure(name, error.message));
  if (tried === lastTried) byId("tried").replaceChildren(shown); // a later picture replaces this one
}

const tryFile = (file) => file && tryOut(file, "application/octet-stream", file.name);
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
