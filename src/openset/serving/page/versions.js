// A version's card: what it adds, whether to go live with it, and its figures.

import { send, state } from "./api.js";
import { ask, button, counted, element, named, note, number, percent, when } from "./dom.js";

const MOST_NAMED = 8;
const ROWS = {
  "All old classes, earlier examples": "The classes that it knew", "Old classes, given examples": "What you added to those classes",
  "Given as unknown": "What you keep rejecting", "Unknowns caught, estimated": "A class that it has never seen (an estimate)",
};

function comparison(rows, version) {
  function cell({ before, after }, key, format) {
    const sides = [before?.[key], after[key]].filter((value) => value != null).map(format);
    return element("td", {}, [...new Set(sides)].join(" → ") || (after.examples === 0 ? "too few to tell" : ""));
  }
  const line = (row) => element("tr", {}, element("th", { scope: "row" }, named(ROWS[row.title] ?? row.title)),
    cell(row, "examples", number), cell(row, "accuracy", percent), cell(row, "rejected", percent));
  const titles = ["Before → after", "Tested on", "Right class", "Rejected"];
  return [
    element("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": `The figures of version ${version}` }, element("table", {},
      element("thead", {}, element("tr", {}, titles.map((title) => element("th", { scope: "col" }, title)))),
      element("tbody", {}, rows.map(line)))),
    note("A new class is tested on the very group that you named, so it will do somewhat worse on fresh inputs."),
  ];
}

function headline({ adds, summary }) {
  const edits = Object.entries(summary.renamed ?? {}).map(([old, now]) => (now === null ? ["Removes: ", named(old)] : [named(old), " is now ", named(now)]));
  const rest = adds.length > MOST_NAMED ? ` and ${adds.length - MOST_NAMED} more` : "";
  const added = adds.length ? [["Adds: ", ...adds.slice(0, MOST_NAMED).flatMap((name, place) => [place ? ", " : "", named(name)]), rest]] : [];
  const parts = [...added, ...edits];
  return parts.length ? parts.flatMap((part, place) => [place ? "; " : "", ...part])
    : summary.recovered ? "Recovered from its file"
    : summary.examples ? `Learns from ${counted(summary.examples, `more ${state.noun}`)}` : "As it was given to the service";
}

function recommendation({ is_better, cautions }) {
  if (is_better === null) return null;
  const words = !is_better ? "Not recommended yet." : cautions.length ? "You can go live, but mind this:" : "Recommended: it knows the other classes as well as before.";
  return element("p", { class: is_better && !cautions.length ? "good" : "caution" }, element("b", {}, words));
}

export function versionCard(version, heading = "h3") {
  const { summary } = version, live = state.model.version;
  const isLive = version.number === live, isReady = version.number === state.learned, disabled = state.learning.busy;
  const words = isReady || version.number > live ? "Go live" : "Go back to this";
  async function goLive({ target }) {
    [target.disabled, target.textContent] = [true, "Switching…"];
    await send("go-live", { version: version.number });
    [target.disabled, target.textContent] = [false, words];
  }
  async function erase() {
    if (await ask(`Delete version ${version.number} for good? This cannot be undone.`, "Delete")) send("delete-version", { version: version.number });
  }
  const lacking = state.model.classes.filter((name) => summary.classes?.includes(name) === false && !Object.hasOwn(summary.renamed ?? {}, name));
  const { before, named: gained } = summary.waiting ?? {};
  return element("article", { class: "panel version" },
    element(heading, {}, headline(version), " ", isLive && element("span", { class: "badge" }, "live")),
    note(`Version ${version.number}${summary.from_version ? `, made from version ${summary.from_version}` : ""} · ${counted(summary.n_classes, "class")} · ${when(version.created)}`),
    isReady && recommendation(version),
    (isReady || isLive) && version.cautions.length > 0 && element("ul", { class: "cautions" }, version.cautions.map((caution) => element("li", {}, caution))),
    isReady && gained > 0 && element("p", {}, `It also gives a name to ${number(gained)} of the ${counted(before, state.noun)} that were still waiting.`),
    lacking.length > 0 && element("p", {}, `It lacks these classes of the live version: ${lacking.join(", ")}.`),
    element("details", {}, element("summary", {}, "The figures"),
      summary.comparison && comparison(summary.comparison, version.number), summary.verdict.map((line) => element("p", {}, line)), note(`ID ${version.id}`)),
    element("div", { class: "row" },
      !isLive && button(words, goLive, { class: isReady && version.is_better !== false && "primary", disabled }),
      element("a", { class: "button quiet", href: `model?version=${version.number}`, download: true }, "Download"),
      !isLive && button("Delete", erase, { class: "quiet", disabled })));
}
