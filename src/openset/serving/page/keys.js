// The keyboard. A key presses the control that has it as `data-key`, so both ways do the same.

import { byId } from "./dom.js";
import { letGo } from "./holding.js";

function step(nodes, current, by) {
  const next = nodes[Math.max(0, Math.min(nodes.length - 1, nodes.indexOf(current) + by))];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

addEventListener("keydown", (event) => {
  const { key, target } = event, card = target.closest(".cluster");
  if (byId("viewer").open || event.altKey) return;
  const isTyping = target.matches("input:not([type=checkbox]), select");
  if (key === "Escape") return isTyping ? (card ?? target)[card ? "focus" : "blur"]() : letGo();
  const hasModifier = event.ctrlKey || event.metaKey;
  if (isTyping || (hasModifier && key !== "z")) return;
  if (hasModifier || key === "u") return byId("undoing").hidden || byId("undo").click();
  if (key === "c" && !event.repeat && byId("confirm").offsetParent !== null) return byId("confirm").click();
  if (byId("clusters").offsetParent === null) return;

  const tile = target.closest(".tile");
  if (key === "j" || key === "k") {
    step([...byId("clusters").children], card, key === "j" ? 1 : -1);
  } else if (card && (key === "ArrowRight" || key === "ArrowLeft")) {
    step([...card.querySelectorAll(".tile button")], tile?.firstChild, key === "ArrowRight" ? 1 : -1);
  } else if (key === "x") {
    tile?.querySelector("input").click();
  } else if (/^[nrdm]$/.test(key) && !event.repeat) {
    // Picked pictures come before the cluster that they are in.
    const holder = byId("picked").dataset.mode === "picking" && key !== "m" ? byId("picked") : card;
    const control = holder?.querySelector(`[data-key=${key}]:not([hidden])`);
    control?.[key === "n" ? "focus" : "click"]();
  } else return;
  event.preventDefault();
});
