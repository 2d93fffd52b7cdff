// Starts the page, and runs what its sections share.

import { onState, refresh, showProblem } from "./api.js";
import { byId, say } from "./dom.js";
import "./checks.js";
import "./classes.js";
import "./finish.js";
import "./keys.js";
import "./learning.js";
import "./monitor.js";
import "./queue.js";
import "./steps.js";
import "./try.js";

function showSection() {
  const sections = [...document.querySelectorAll("[data-view]")];
  const shown = sections.find((section) => `#${section.dataset.view}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${shown?.dataset.view}` ? "page" : null;
  }
  if (shown) (showProblem(null), refresh());
}

byId("unstarted").remove();
byId("problem").lastChild.onclick = () => showProblem(null);

// The second click of a double one would land on whatever has taken the first one's place.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button:not(#next, #previous)")) (event.preventDefault(), event.stopPropagation());
}, { capture: true });

// The page is longer by the height of the bars, so that they hide nothing at its end.
const footer = document.querySelector("footer");
new ResizeObserver(() => document.documentElement.style.setProperty("--footer", `${footer.offsetHeight}px`)).observe(footer);

onState(({ model, review }) => {
  document.title = `${model.name}: openset`;
  say(byId("model-name"), model.name);
  say(byId("live"), `Version ${model.version} is live`);
  byId("monitor-link").hidden = review !== null; // a folder is no stream
});

addEventListener("hashchange", showSection);
showSection();
