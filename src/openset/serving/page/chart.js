// The share rejected over time, beside the share that was promised, with a mark for each switch of versions.

import { element, note, number, percent } from "./dom.js";

const HEIGHT = 220, LEFT = 42, TOP = 22, BOTTOM = 24, LABEL_WIDTH = 70;
const LEAST_BARS = 12, FEW_INPUTS = 20;
const TOPS = [0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 1];

export function chart({ seconds, now, bars, switches }, width) {
  if (!bars.length) return note("No input has come in this time.");
  const first = Math.min(bars[0].start, now - LEAST_BARS * seconds);
  const highest = Math.max(...bars.flatMap((bar) => [bar.rejected / bar.inputs, 1.5 * bar.promised]));
  const top = TOPS.find((share) => share >= highest) ?? 1;
  const x = (time) => LEFT + ((Math.min(time, now) - first) / (now - first)) * (width - LEFT - 2);
  const y = (share) => TOP + (1 - share / top) * (HEIGHT - TOP - BOTTOM);
  const format = now - first > 86400 ? { dateStyle: "medium" } : { timeStyle: seconds < 60 ? "medium" : "short" };
  const time = (moment) => new Date(1000 * moment).toLocaleString([], format);
  const text = (words, left, down, anchor) => element("svg:text", { x: left, y: down, "text-anchor": anchor }, words);

  const grid = [0, top / 2, top].flatMap((share) => [
    element("svg:line", { class: "grid", x1: LEFT, x2: width, y1: y(share), y2: y(share) }), text(percent(share), LEFT - 6, y(share) + 4, "end"),
  ]);
  const columns = bars.map(({ start, inputs, rejected, caught }) => {
    const across = Math.max(3, 0.9 * (x(start + seconds) - x(start))), left = Math.min(x(start), width - across);
    const block = (from, to, kind) => element("svg:rect", { class: kind, x: left, width: across, y: y(to / inputs) - 1, height: y(from / inputs) - y(to / inputs) + 1 });
    return element("svg:g", { class: inputs < FEW_INPUTS && "few" }, element("svg:title", {}, `${time(start)}: ${number(rejected)} of ${number(inputs)}`),
      caught > 0 && block(rejected - caught, rejected, "caught"), block(0, rejected - caught));
  });
  const marked = switches.filter(({ moment }) => moment >= first);
  const marks = marked.flatMap(({ moment, version }, place) => [
    element("svg:line", { class: "switch", x1: x(moment), x2: x(moment), y1: TOP - 6, y2: y(0) }),
    !(x(marked[place + 1]?.moment) - x(moment) < LABEL_WIDTH) && text(`Version ${version}`, Math.max(x(moment), LABEL_WIDTH), TOP - 10, "end"),
  ]);
  const promises = bars.filter((bar) => bar.promised).map(({ start, promised }) => `V${y(promised)}H${x(start + seconds)}`);
  const total = (key) => bars.reduce((sum, bar) => sum + bar[key], 0);
  const summary = `${number(total("rejected"))} of ${number(total("inputs"))} were rejected in this time.`;
  return [
    element("svg:svg", { width, height: HEIGHT, role: "img", "aria-label": summary }, grid, columns, marks,
      promises.length > 0 && element("svg:path", { class: "promise", d: `M${LEFT} ${promises[0].slice(1)}${promises.join("")}H${width}` }),
      text(time(first), LEFT, HEIGHT - 4), text("now", width, HEIGHT - 4, "end")),
    note(summary, promises.length > 0 && " The dashed line is the share of known inputs that the model may reject.",
      total("caught") > 0 && " Grey is what you have told it to keep rejecting.",
      bars.some((bar) => bar.inputs < FEW_INPUTS) && ` A pale bar rests on under ${FEW_INPUTS} inputs.`),
  ];
}
