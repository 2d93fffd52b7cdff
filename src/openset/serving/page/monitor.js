// The Monitor section: drift, and the share rejected beside the share promised.

import { onState, refresh, request } from "./api.js";
import { byId, counted, element, number, percent, redraw, say } from "./dom.js";

const HEIGHT = 240, LEFT = 48, TOP = 10, BOTTOM = 24;
const LEAST_SLOTS = 12;
const FEW_INPUTS = 20;
const TOPS = [0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 1];

byId("period").onchange = refresh;

function chart({ seconds, bars }, width) {
  if (!bars.length) return element("p", { class: "note" }, "No input has come in this time.");
  const first = bars[0].start, slots = Math.max(LEAST_SLOTS, (bars.at(-1).start - first) / seconds + 1);
  const highest = Math.max(...bars.flatMap((bar) => [bar.rejected / bar.inputs, 1.5 * bar.promised]));
  const top = TOPS.find((share) => share >= highest) ?? 1, slot = (width - LEFT) / slots;
  const x = (time) => LEFT + ((time - first) / seconds) * slot;
  const y = (share) => TOP + (1 - share / top) * (HEIGHT - TOP - BOTTOM);
  const format = slots * seconds > 86400 ? { dateStyle: "medium" } : { timeStyle: seconds < 60 ? "medium" : "short" };
  const time = (moment) => new Date(1000 * moment).toLocaleString([], format);

  const grid = [0, top / 2, top].flatMap((share) => [
    element("svg:line", { class: "grid", x1: LEFT, x2: width, y1: y(share), y2: y(share) }),
    element("svg:text", { x: LEFT - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ]);
  const columns = bars.map(({ start, inputs, rejected }) => {
    const height = Math.max(1, y(0) - y(rejected / inputs));
    return element("svg:rect",
      { class: inputs < FEW_INPUTS ? "few" : "", x: x(start) + slot * 0.1, width: slot * 0.8, y: y(0) - height, height },
      element("svg:title", {}, `${time(start)}: ${number(rejected)} of ${number(inputs)}`));
  });
  const promises = bars.filter((bar) => bar.promised).map(({ start, promised }) => `L${x(start)} ${y(promised)}h${slot}`);
  return [
    element("svg:svg", { width, height: HEIGHT, role: "img", "aria-label": "The share rejected over time" }, grid, columns,
      promises.length > 0 && element("svg:path", { class: "promise", d: `M${promises.join("").slice(1)}H${width}` }),
      element("svg:text", { x: LEFT, y: HEIGHT - 4 }, time(first)),
      element("svg:text", { x: width, y: HEIGHT - 4, "text-anchor": "end" }, time(first + slots * seconds))),
    element("p", { class: "note" }, promises.length > 0 && "The dashed line is the share of known inputs that was promised. ",
      `A pale bar rests on under ${FEW_INPUTS} inputs.`),
  ];
}

onState(async ({ drift, store }) => {
  byId("drifted").hidden = !drift.drifted || location.hash === "#monitor";
  byId("drift").className = drift.drifted ? "alert" : "";
  say(byId("drift"), drift.message.replaceAll("`", ""));
  const size = (megabytes) => `${number(Math.ceil(megabytes))} MB`;
  const limit = store.limit_megabytes === null ? "" : ` of at most ${number(store.limit_megabytes)} MB`;
  say(byId("store"), `The rejects take ${size(store.reject_megabytes)}${limit}, and the versions ${size(store.version_megabytes)}.`);
  const last = store.last_dropped ? ` The last was ${store.last_dropped}.` : "";
  say(byId("full"), !store.is_writable ? "The disk was full when the service started, so nothing is saved. Make room, and start the service again."
    : store.is_dropping && `The store had no room for ${counted(store.dropped, "reject")}.${last}`);
  if (location.hash !== "#monitor") return;
  const history = await request(`history?seconds=${byId("period").value}`).catch(() => null);
  const width = byId("chart").clientWidth;
  if (history && width) redraw(byId("chart"), [history, width], () => chart(history, width));
});
