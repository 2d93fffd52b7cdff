// The Learn section: what has been decided, and the versions.

import { onState, send } from "./api.js";
import { byId, counted, element, number, redraw, say } from "./dom.js";
import { groupRow } from "./group.js";
import { versionCard } from "./versions.js";

export const unlearned = (decided) => decided
  .filter((group) => ["name", "reject"].includes(group.decision))
  .reduce((sum, group) => sum + group.size - group.learned - group.skipped, 0);

byId("start-learning").onclick = () => send("learn");

function decidedLists(decided) {
  const isPending = (group) => unlearned([group]) > 0;
  const rows = (groups) => element("div", { class: "list" }, groups.map(groupRow));
  const pending = decided.filter(isPending), others = decided.filter((group) => !isPending(group));
  return [
    pending.length > 0 && element("h2", {}, "To learn"), pending.length > 0 && rows(pending),
    others.length > 0 && element("details", { open: byId("decided").querySelector("details")?.open },
      element("summary", {}, "Learned, discarded and other kept inputs"), rows(others)),
  ];
}

onState((state) => {
  const { busy, error } = state.learning, { model, versions, learned } = state, count = unlearned(state.decided);
  const isBehind = count > 0 || state.withdrawn > 0, ready = versions.find((version) => version.number === learned);
  say(byId("unlearned"), count ? number(count) : "");
  byId("start-learning").hidden = !busy && (Boolean(ready) || !isBehind || !model.can_learn);
  byId("start-learning").disabled = busy;
  say(byId("learning-error"), error);
  say(byId("learning"), busy ? "Learning… The live version goes on answering."
    : !model.can_learn ? "An ONNX file cannot learn. Start the service with its .ckpt file and the same store."
    : ready ? `Version ${learned} is ready. It answers once you choose Go live.`
    : count ? `Make a new version from ${counted(count, state.noun)}. The live one stays until you switch.`
    : isBehind ? "Make a version without what you have sent back."
    : `Version ${model.version} is up to date. To teach it more, name groups under Review, or correct answers under Check.`);
  redraw(byId("decided"), [state.decided, model.id], () => decidedLists(state.decided));
  redraw(byId("ready"), [ready, model.version, busy], () => ready && versionCard(ready, "h2"));
  redraw(byId("versions"), [versions, model.version, learned, busy], () => versions.filter((one) => one !== ready).reverse().map((one) => versionCard(one)));
});
