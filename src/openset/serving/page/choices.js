// The three things that can be decided, for a cluster or for picked pictures.

import { send, state } from "./api.js";
import { button, element } from "./dom.js";

const folded = (name) => name.trim().toLowerCase();

export const knownNames = () =>
  [...new Set([...state.model.classes, ...state.decided.map((group) => group.label).filter(Boolean)])];

/** `selection` gives what the page shows at that moment, and `done` runs after a success. */
export function choices(selection, done) {
  let isSending = false;
  async function decide(decision, label) {
    if (isSending) return;
    isSending = true;
    input.closest(".cluster")?.focus({ preventScroll: true });
    if (await send("decide", { selection: selection(), decision, label })) done();
    isSending = false;
  }

  const submit = element("button", { class: "primary" }, "Name as a new class");
  const input = element("input", {
    list: "names", required: true, maxlength: 100, autocomplete: "off", "data-key": "n",
    placeholder: "What is it?", "aria-label": "Class name",
    oninput() {
      const exists = knownNames().some((name) => folded(name) === folded(input.value));
      submit.textContent = exists ? "Add to this class" : "Name as a new class";
    },
  });
  const onsubmit = (event) => (event.preventDefault(), decide("name", input.value));
  // The second click of a double one would land on the cluster that has moved up meanwhile.
  const onclick = (event) => event.detail > 1 && (event.preventDefault(), event.stopPropagation());
  const form = element("form", { class: "row choices", onsubmit }, input, submit,
    button("Keep rejecting", () => decide("reject"),
      { "data-key": "r", title: "Teach the model that these belong to no class" }),
    button("Discard", () => decide("discard"),
      { "data-key": "d", title: "Take these out of the queue, and teach nothing" }));
  form.addEventListener("click", onclick, { capture: true });
  return form;
}
