// The Classes section: each class of the live version, and renaming, merging or removing it.

import { onState, request, send, state } from "./api.js";
import { button, byId, counted, element, isOpen, named, percent, redraw, say } from "./dom.js";
import { versionCard } from "./versions.js";
import { isTable, thumbnail } from "./pictures.js";

let listedFor = null;

function facts({ examples, described, accuracy, rejected, held_out, rate, own_rate }) {
  const range = own_rate?.rate_range?.map(percent).join(" to ");
  return [
    described ? "no examples" : examples != null && counted(examples, "example"),
    accuracy != null && `${percent(accuracy)} of ${held_out} named rightly`,
    rejected != null && `${percent(rejected)} rejected`,
    rate && (own_rate ? `its own rate is ${percent(rate)}${range ? ` (truly ${range})` : ", which it has too few examples to keep"}` : `it may reject ${percent(rate)}`),
  ].filter(Boolean).join("; ");
}

function row(own) {
  const { name } = own, place = element("div", { class: "editor" });
  function open(words, fields, action, renaming) {
    const onsubmit = (event) => (event.preventDefault(), send("edit", { renaming: renaming(), version: state.model.version }).then((done) => done && place.replaceChildren()));
    place.replaceChildren(element("form", { class: "row", onsubmit }, words, fields,
      element("button", { class: "primary" }, action), button("Cancel", () => place.replaceChildren())));
    place.querySelector("input, select, button").focus();
  }
  const nameField = (label) => element("input", { value: name, required: true, maxlength: 100, "aria-label": label });
  function rename() {
    const field = nameField("New name");
    open("Call it", field, "Make a version", () => ({ [name]: field.value }));
  }
  function merge() {
    const others = state.model.classes.filter((other) => other !== name), field = nameField("Name of the merged class");
    const choice = element("select", { "aria-label": "The other class" }, others.map((other) => element("option", { value: other }, other)));
    open("Merge it with", [choice, "as", field], "Make a version", () => Object.fromEntries([[name, field.value], [choice.value, field.value]]));
  }
  const remove = () => open("The model will call it unknown.", [], "Make a version", () => ({ [name]: null }));
  const action = (words, onclick) => button(words, onclick, { class: "quiet", "aria-label": `${words} ${name}` });
  const hasOthers = state.model.classes.length > 1;
  return element("div", { class: "row decided class" },
    element("span", { class: "small-tiles" }, isTable() ? [] : own.digests.map((digest) => thumbnail(digest))),
    element("span", { class: "grow" }, element("b", {}, named(name)), element("br"), element("span", { class: "note" }, facts(own))),
    state.model.can_learn && element("span", { class: "row" }, action("Rename", rename), hasOthers ? [action("Merge", merge), action("Remove", remove)] : []),
    place);
}

onState(async () => {
  if (!isOpen("classes")) return (listedFor = null);
  const { busy, error } = state.learning, ready = state.versions.find((version) => version.number === state.learned);
  say(byId("classes-title"), `Version ${state.model.version} has ${counted(state.model.classes.length, "class")}`);
  say(byId("editing-error"), error);
  say(byId("editing"), busy ? "Making a new version… The live version goes on answering."
    : ready ? "This new version answers once you choose Go live. Go live with it or delete it, before you change another class."
    : !state.model.can_learn ? "An ONNX file cannot be changed. Start the service with its .ckpt file and the same store."
    : "Each change makes a new version, and the live one stays until you switch. The figures are for examples that were kept back as a test, and the pictures are those that you have named here.");
  byId("class-list").disabled = busy || Boolean(ready);
  redraw(byId("edited"), [ready, state.model.version], () => ready && versionCard(ready, "h2"));
  if (listedFor === state.model.version) return;
  listedFor = state.model.version;
  const classes = await request("classes").catch(() => (listedFor = null));
  if (classes) redraw(byId("class-list"), classes, () => classes.map(row));
});
