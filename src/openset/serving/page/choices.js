// The three things that can be decided, for a group or for ticked pictures.

import { request, state } from "./api.js";
import { button, element } from "./dom.js";

export const knownNames = () =>
  [...new Set([...state.model.classes, ...state.decided.map((group) => group.label).filter(Boolean)])];

/** `decide` gets the decision and any name. `which` says in a few words what it will apply to. */
export function choices(decide, which) {
  let resolved = null; // what the service makes of the typed name
  const field = element("input", { list: "names", required: true, maxlength: 100, autocomplete: "off", dir: "auto", "data-key": "n",
    placeholder: "What is it?", "aria-label": "Class name", oninput: lookUp });
  const submit = element("button", { class: "primary" });
  const onsubmit = (event) => (event.preventDefault(), decide("name", field.value));
  const others = element("div", { class: "row others" },
    button("Keep rejecting", () => decide("reject"), { class: "quiet", "data-key": "r", title: "Teach the model that these are none of your classes" }),
    button("Discard", () => decide("discard"), { class: "quiet", "data-key": "d", title: "Take these out of the queue, and teach nothing" }));

  async function lookUp() {
    const given = field.value;
    resolved = null;
    update();
    const answer = given.trim() ? await request(`name?${new URLSearchParams({ given })}`).catch(() => null) : null;
    if (given !== field.value) return;
    resolved = answer;
    update();
  }

  function update() {
    submit.textContent = !resolved ? `Name ${which()}`
      : resolved.is_new ? `Name ${which()} as a new class` : `Add ${which()} to “${resolved.name}”`;
  }

  function fill(name) {
    field.value = name;
    lookUp();
  }

  const node = element("div", { class: "row spread" }, element("form", { class: "row naming", onsubmit }, field, submit), others);
  return { node, field, others, update, fill, lookUp };
}
