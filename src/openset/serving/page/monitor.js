// The Monitor section: whether the inputs have changed, since when, and what to do.

import { onState, refresh, request, state } from "./api.js";
import { chart } from "./chart.js";
import { byId, counted, element, isOpen, note, number, percent, redraw, say, when } from "./dom.js";
import { preview, thumbnail } from "./pictures.js";

const CHANGES = {
  darker: "they are darker", brighter: "they are brighter", blurred: "they are blurred", grainy: "they are grainier or sharper",
  tinted: "they have other colours", flatter: "they have less contrast", harsher: "they have more contrast",
};
const CHECKS = { blurred: "Check the camera's focus, and clean its lens.", grainy: "Check the camera's settings and the light." };

byId("period").onchange = refresh;

/** The headline, the one thing to do, and the words of its button. */
function advice({ state: phase, cause, change, rejected, promised, silence }, noun) {
  if (phase === "recovered") return ["Back to normal", "There is nothing to do."];
  if (phase === "fine") {
    if (silence) return ["Waiting for inputs"];
    return promised && rejected > 2 * promised ? ["No change is proven yet", "More are rejected than usual, but that may still be chance."]
      : ["All is fine", "There is nothing to do."];
  }
  const source = state.features.length ? "Check where they come from." : CHECKS[change] ?? "Check the camera and the light.";
  return {
    camera: [`The ${noun}s have changed${change ? `: ${CHANGES[change]}` : ""}`,
      `${source} If the change is here to stay, give the rejected ${noun}s their usual names, so that the model learns the new look.`, "Name them"],
    "new-class": ["Something new has arrived", `Look at the rejected ${noun}s, and give the new kind a name.`, "Name it"],
    unclear: [`Far more ${noun}s are rejected than usual`, "Look at them, and name those that you know.", "Look at them"],
    unreadable: [`Most ${noun}s cannot be read`, "Check the camera or the program that sends them. Their files arrive damaged, or are of another kind."],
  }[cause];
}

function condition({ drift, noun, store }) {
  const [headline, todo, action] = advice(drift, noun);
  const share = drift.rejected === null ? "" : `${percent(drift.rejected)} of the last ${counted(drift.n_inputs, noun)} were rejected`;
  return [
    element("h1", {}, headline),
    note(drift.since && `Since ${when(drift.since)}. `, drift.silence, share && `${share}${drift.promised ? `, where about ${percent(drift.promised)} is usual` : ""}.`,
      drift.n_unreadable > 0 && ` ${counted(drift.n_unreadable, noun)} could not be read.`,
      drift.n_caught > 0 && ` ${number(drift.n_caught)} more were like those that you keep rejecting.`),
    todo && element("p", {}, todo),
    action && store.keeps_images && element("a", { class: "button primary", href: "#review" }, action),
  ];
}

function sheet(title, tiles, none) {
  return element("div", { class: "panel" }, element("h2", {}, title), tiles.length ? element("div", { class: "tiles" }, tiles) : note(none));
}

function compared({ earlier, recent, rejects }, { drift, noun }) {
  const showsRejects = drift.drifted && rejects.length > 0 && (drift.cause !== "camera" || !recent.length);
  if (!recent.length && !showsRejects) return [];
  return [
    sheet(drift.drifted ? "Before" : "Earlier", earlier.map((one) => preview(one, `An earlier ${noun}`)), "The service has seen too few usual ones since it started."),
    showsRejects ? sheet("Rejected now", rejects.map((digest) => thumbnail(digest, `A rejected ${noun}`))) : sheet("Now", recent.map((one) => preview(one, `A recent ${noun}`))),
  ];
}

function caught(pictures, count, noun) {
  return count > 0 && element("div", { class: "panel" },
    element("h2", {}, `${counted(count, noun)} rejected as you asked`),
    note("These are like what you chose to keep rejecting, so they do not come to Review. If they should have names, send “Keep rejecting” back under ",
      element("a", { href: "#learn" }, "Learn"), ", and learn again.", pictures.length > 0 && " The latest come first."),
    element("div", { class: "tiles" }, pictures.map((one) => preview(one, `A ${noun} that was rejected as you asked`))));
}

function showStore(store) {
  const size = (megabytes) => `${number(Math.ceil(megabytes))} MB`;
  const limit = store.limit_megabytes === null ? "" : ` of at most ${size(store.limit_megabytes)}`;
  say(byId("store"), `The kept inputs take ${size(store.reject_megabytes)}${limit}, and the versions ${size(store.version_megabytes)}.`);
  const last = store.last_dropped ? ` The last was ${store.last_dropped}.` : "";
  say(byId("full"), !store.is_writable ? "The disk was full when the service started, so nothing is saved. Make room, and start the service again."
    : store.is_dropping && `The service had no room to keep ${counted(store.dropped, state.noun)}.${last}`);
}

onState(async (state) => {
  const { drift, noun } = state;
  say(byId("alarm"), drift.drifted ? "!" : "");
  byId("drifted").hidden = !drift.drifted || isOpen("monitor");
  say(byId("drifted").firstChild, `${advice(drift, noun)[0]}.`);
  showStore(state.store);
  if (!isOpen("monitor")) return;
  byId("condition").className = `panel condition ${drift.state === "fine" && drift.silence ? "silent" : drift.state}`;
  redraw(byId("condition"), drift, () => condition(state));
  const [history, inputs] = await Promise.all([request(`history?seconds=${byId("period").value}`), request("inputs")]).catch(() => []);
  const width = byId("chart").clientWidth;
  if (!history || !width) return;
  const count = history.bars.reduce((sum, bar) => sum + bar.caught, 0);
  redraw(byId("chart"), [history, width], () => chart(history, width));
  redraw(byId("compared"), [inputs, drift.state, drift.cause], () => compared(inputs, state));
  redraw(byId("caught"), [inputs.caught, count], () => caught(inputs.caught, count, noun));
});
