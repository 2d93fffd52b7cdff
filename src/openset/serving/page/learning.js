// The Learn section: what has been decided, and the versions.

import { onState, send } from "./api.js";
import { button, byId, counted, element, number, percent, redraw, say } from "./dom.js";
import { groupRow } from "./group.js";

byId("start-learning").onclick = () => send("learn");

function comparison(rows) {
  function cell({ before, after }, key, format) {
    const sides = [before?.[key], after[key]].filter((value) => value != null).map(format);
    const missing = after.examples === 0 ? "too few to tell" : "";
    return element("td", {}, [...new Set(sides)].join(" → ") || missing);
  }
  const line = (row) => element("tr", {}, element("th", {}, row.title, row.before ? "" : " (new)"),
    cell(row, "examples", number), cell(row, "accuracy", percent), cell(row, "rejected", percent));
  const titles = ["Before → after", "Examples", "Rightly named", "Rejected"];
  return element("div", { class: "scroll", tabindex: 0 }, element("table", {},
    element("thead", {}, element("tr", {}, titles.map((title) => element("th", {}, title)))),
    element("tbody", {}, rows.map(line))));
}

export function versionCard(version, state) {
  const { summary } = version, live = state.model.version;
  const isLive = version.number === live, isNewer = version.number > live || version.number === state.learned;
  async function goLive({ target }) {
    [target.disabled, target.textContent] = [true, "Switching…"];
    await send("go-live", { version: version.number });
    [target.disabled, target.textContent] = [false, words];
  }
  const words = isNewer ? "Go live" : "Go back to this";
  const edits = Object.entries(summary.renamed ?? {}).map(([old, now]) => (now === null ? `${old} is removed` : `${old} is now ${now}`));
  const origin = summary.recovered ? "recovered from its file"
    : edits.length && !summary.examples ? `edited from version ${summary.from_version}`
    : summary.from_version && summary.examples ? `learned from version ${summary.from_version} and ${counted(summary.examples, state.noun)}`
    : "given at the start";
  const lacking = state.model.classes.filter((name) => summary.classes?.includes(name) === false && !Object.hasOwn(summary.renamed ?? {}, name));
  const erase = () => confirm(`Delete version ${version.number} for good?`) && send("delete-version", { version: version.number });
  const when = new Date(1000 * version.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const { before, named } = summary.waiting ?? {};
  return element("article", { class: "version" },
    element("div", { class: "row spread" },
      element("h3", {}, `Version ${version.number} `, isLive && element("span", { class: "badge" }, "live")),
      element("span", { class: "row" },
        element("a", { href: `model?version=${version.number}`, download: true }, "Download"),
        !isLive && button("Delete", erase),
        !isLive && button(words, goLive, { class: isNewer && "primary" }))),
    element("p", { class: "note" }, `${counted(summary.n_classes, "class")}; ${origin}; ${when}; ID ${version.id}`),
    edits.length > 0 && element("p", {}, `${edits.join("; ")}.`),
    lacking.length > 0 && element("p", {}, `It lacks these classes of the live version: ${lacking.join(", ")}.`),
    element("details", { open: version.number === state.versions.at(-1).number },
      element("summary", {}, "What to expect"),
      summary.verdict.map((line) => element("p", {}, line)),
      before > 0 && element("p", {}, `It gives a name to ${number(named)} of the ${counted(before, "reject")} that were still waiting.`),
      summary.comparison && comparison(summary.comparison)));
}

onState((state) => {
  const teachable = state.decided.filter((group) => ["name", "reject"].includes(group.decision));
  const unlearned = teachable.reduce((sum, group) => sum + group.size - group.learned - group.skipped, 0);
  const isBehind = unlearned > 0 || state.withdrawn > 0;
  const { busy, error } = state.learning;
  const isReady = state.learned !== null;
  say(byId("unlearned"), unlearned ? number(unlearned) : "");
  byId("start-learning").disabled = busy || !isBehind || !state.model.can_learn;
  byId("start-learning").classList.toggle("primary", !isReady);
  say(byId("learning-error"), error);
  say(byId("learning"), busy ? "Learning… The live version goes on answering."
    : !state.model.can_learn ? "An ONNX file cannot learn. Start the service with its .ckpt file and the same store."
    : isReady ? `Version ${state.learned} is ready below. It answers once you choose Go live.`
    : unlearned ? `Makes a new version from ${counted(unlearned, state.noun)}. The live one stays until you switch.`
    : isBehind ? "Makes a version without what you have sent back."
    : "There is nothing new to learn. Name some clusters under Review, or answer some checks, first.");
  const rows = (areLearned) =>
    state.decided.filter((group) => (group.learned === group.size) === areLearned).map((group) => groupRow(group));
  redraw(byId("decided"), [state.decided, state.model.id], () => [
    ...rows(false),
    state.decided.some((group) => group.learned === group.size) && element("details", { open: byId("decided").querySelector("details")?.open },
      element("summary", {}, "What the live version has learned"), rows(true)),
  ]);
  redraw(byId("versions"), [state.versions, state.model.version, state.learned], () => state.versions.toReversed().map((one) => versionCard(one, state)));
});
