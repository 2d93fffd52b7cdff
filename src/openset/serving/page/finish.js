// The end of `openset review`: it learns, saves, and sums up.

import { onState, send, state } from "./api.js";
import { ask, byId, counted, element, named, note } from "./dom.js";

function summary({ path, adds, cautions, decided, waiting }) {
  const count = (size) => counted(size, state.noun);
  const line = ({ decision, label, size, skipped }) => element("li", {},
    { name: [element("b", {}, named(label)), `: ${count(size)}${adds.includes(label) ? ", a new class" : ""}`],
      reject: `${count(size)} to keep rejecting`, discard: `${count(size)} discarded` }[decision],
    skipped > 0 && ` (${skipped} could not be learned)`);
  const lines = decided.filter((group) => group.decision !== "answered").map(line);
  return element("div", { class: "panel narrow" },
    element("h1", { tabindex: -1 }, path ? "The new model is saved" : "Nothing was taught, so no model was written"),
    path && element("pre", {}, path),
    lines.length > 0 && element("ul", {}, lines),
    cautions.map((caution) => element("p", { class: "alert" }, caution)),
    waiting > 0 && element("p", {}, `${count(waiting)} had no decision. Review the same inputs again to go on with those.`),
    note("You can close this tab."));
}

byId("finish").onclick = async ({ target }) => {
  const typed = [...document.querySelectorAll(".naming input")].map((field) => field.value.trim()).filter(Boolean);
  const unsaved = [
    typed.length > 0 && `You have typed but not given ${typed.map((name) => `“${name}”`).join(", ")}.`,
    document.querySelector(".check.corrected") && "You have corrected answers under Check, but not confirmed them.",
  ].filter(Boolean);
  if (unsaved.length && !(await ask(`${unsaved.join(" ")} That would not be learned.`, "Finish anyway"))) return;
  [target.disabled, target.textContent] = [true, "Saving…"];
  const answer = await send("finish");
  [target.disabled, target.textContent] = [false, "Finish"];
  if (!answer) return;
  document.body.replaceChildren(element("main", {}, summary(answer)));
  document.querySelector("h1").focus();
};

onState(({ review, waiting }) => {
  byId("finish").hidden = !review;
  byId("finish").classList.toggle("primary", !waiting);
});
