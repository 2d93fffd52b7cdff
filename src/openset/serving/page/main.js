// Starts the page, and runs what its sections share.

import { onState, refresh, send, showProblem } from "./api.js";
import { byId, element, say } from "./dom.js";
import "./checks.js";
import "./classes.js";
import "./keys.js";
import "./learning.js";
import "./monitor.js";
import "./queue.js";
import "./try.js";

function showSection() {
  const sections = [...document.querySelectorAll("[data-view]")];
  const shown = sections.find((section) => `#${section.dataset.view}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${shown.dataset.view}` ? "page" : null;
  }
  refresh();
}

byId("unstarted").remove();
byId("undo").onclick = () => send("undo");
byId("problem").lastChild.onclick = () => showProblem(null);
byId("finish").onclick = async ({ target }) => {
  [target.disabled, target.textContent] = [true, "Learning and saving…"];
  const answer = await send("finish");
  [target.disabled, target.textContent] = [false, "Finish"];
  if (!answer) return;
  const ending = [element("h1", {}, "Finished"), element("p", {}, answer.message, " You can close this tab.")];
  document.body.replaceChildren(element("main", {}, ending));
};

onState((state) => {
  say(byId("live"), `Version ${state.model.version} is live`);
  byId("finish").hidden = !state.can_finish;
  byId("undoing").hidden = !state.undo || !["", "#review", "#check", "#try"].includes(location.hash);
  say(byId("undoing").firstChild, state.undo);
});

addEventListener("hashchange", showSection);
showSection();
