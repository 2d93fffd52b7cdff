// The keyboard. In Review a letter only goes to a control, and Enter presses it, so stray typing decides nothing.

import { byId, isOpen } from "./dom.js";
import { letGo } from "./holding.js";
import { reverse } from "./steps.js";

const WORD_MS = 1500;
let pending = null; // the last letter that went to a button, which may prove to have begun a name

function step(nodes, current, by) {
  const next = nodes[Math.max(0, Math.min(nodes.length - 1, nodes.indexOf(current) + by))];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

/** Returns whether the key was a shortcut. Any other letter goes into the name. */
function letterOnGroup({ key, timeStamp }, card) {
  // Ticked pictures come before the group that they are in.
  const holder = !byId("picked").hidden && byId("picked").querySelector(".naming").offsetParent && key !== "m" ? byId("picked") : card;
  const begun = pending && timeStamp - pending.timeStamp < WORD_MS && pending.key !== key ? pending.key : "";
  const field = holder?.querySelector("[data-key=n]");
  const control = !begun && /^[nrdsm]$/.test(key) && holder?.querySelector(`[data-key=${key}]:not([hidden])`);
  pending = control && control !== field ? { key, timeStamp } : null;
  (control || field)?.focus();
  if (field && !control) field.value += begun;
  return Boolean(control);
}

addEventListener("keydown", (event) => {
  const { key, target } = event, card = target.closest(".card");
  if (!byId("clusters") || document.querySelector("dialog[open]") || event.altKey) return;
  const isTyping = target.matches("input:not([type=checkbox], [type=file]), select");
  if (key === "Escape") return isTyping ? (card ?? target)[card ? "focus" : "blur"]() : letGo();
  if (key === "Enter" && event.repeat) return event.preventDefault();
  const hasModifier = event.ctrlKey || event.metaKey, letter = key?.toLowerCase();
  if (key === "Enter" || key === "Tab") pending = null;
  const isInWord = pending && event.timeStamp - pending.timeStamp < WORD_MS;
  if (hasModifier ? letter === "z" && !(isTyping && target.value) : letter === "u" && !isTyping && !isInWord) {
    if (!event.repeat) reverse(event.shiftKey ? "redo" : "undo");
    return event.preventDefault();
  }
  if (isTyping || hasModifier) return;
  if (isOpen("check") && key === "c" && !event.repeat && !byId("confirm").hidden) return byId("confirm").click();
  if (!isOpen("review")) return;

  const tile = target.closest(".tile");
  if ((key === "j" || key === "k") && !isInWord) {
    step([...byId("clusters").children], card, key === "j" ? 1 : -1);
  } else if (card && (key === "ArrowRight" || key === "ArrowLeft")) {
    step([...card.querySelectorAll(".picture")], tile?.firstChild, key === "ArrowRight" ? 1 : -1);
  } else if (key === "x" && tile) {
    tile.querySelector("input").click();
  } else if (!(/^\S$/u.test(key) && letterOnGroup(event, card))) return;
  event.preventDefault();
});
