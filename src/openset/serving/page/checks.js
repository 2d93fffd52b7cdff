// The Check section: a screenful of the model's answers, to confirm or correct, and what they show.

import { onState, request, send, state } from "./api.js";
import { byId, counted, element, isOpen, number, percent, redraw, say } from "./dom.js";
import { opener } from "./pictures.js";

const sheet = byId("checks"), USUAL_PER_DAY = 20;
const FITTING_NAME = 11; // letters. A longer name is cut short in its field, so it stands above the field too
let shown = [], isSending = false, isLoading = false;

function tile(check, _, all) {
  const answer = check.answer ?? "unknown";
  const field = element("input", {
    list: "answers", value: answer, required: true, maxlength: 100, autocomplete: "off", "aria-label": `What it is; the model said ${answer}`,
    // An empty field lets the browser offer every name.
    onfocus: () => ([field.placeholder, field.value] = [field.value, ""]),
    onblur: () => (field.value ||= field.placeholder),
    oninput: mark,
    onkeydown: (event) => event.key === "Enter" && (event.preventDefault(), field.blur()),
  });
  const whole = element("b", { class: "whole", dir: "auto", "aria-hidden": true }, answer.length > FITTING_NAME ? answer : "");
  const unsure = element("input", { type: "checkbox", onchange: mark });
  const node = element("div", { class: "check" }, element("div", { class: "tile" }, opener(check, all)), whole, field,
    element("label", { class: "note" }, unsure, " Cannot tell"));
  const truth = () => (unsure.checked ? null : field.value.trim() || field.placeholder);
  function mark() {
    node.classList.toggle("corrected", !unsure.checked && truth() !== answer);
    field.disabled = unsure.checked;
  }
  return { number: check.number, node, truth };
}

async function load() {
  if (isLoading) return;
  isLoading = true;
  const columns = getComputedStyle(sheet).gridTemplateColumns.split(" ").length;
  const checks = await request(`checks?count=${3 * columns}`).catch(() => null);
  isLoading = false;
  if (!checks) return;
  shown = checks.map(tile);
  sheet.replaceChildren(...shown.map((one) => one.node));
  byId("confirm").hidden = !shown.length;
  byId("confirm").textContent = `Confirm these ${shown.length}`;
}

byId("confirm").onclick = async () => {
  if (isSending || isLoading) return;
  isSending = true;
  const isSaved = await send("check", { truths: Object.fromEntries(shown.map((one) => [one.number, one.truth()])) });
  // A name that was refused stays to be mended. What another tab has answered goes.
  if (isSaved || !sheet.querySelector(".corrected")) await load();
  isSending = false;
};
byId("check-again").onclick = load;

const setPerDay = (count) => send("spot-checks", { per_day: count });
byId("checks-on").onchange = ({ target }) => setPerDay(target.checked ? +byId("per-day").value || USUAL_PER_DAY : 0);
byId("per-day").onchange = ({ target }) => target.reportValidity() && byId("checks-on").checked && setPerDay(+target.value);

function estimates({ version, checked, accepted_right, unknowns_accepted, knowns_rejected }) {
  const line = (figure, words, none) => element("li", {}, figure
    ? [element("b", {}, percent(figure.share)), ` ${words} (${figure.interval.map(percent).join(" to ")}, from ${number(figure.count)}).`] : none);
  return [
    element("h3", {}, `Version ${version}${version === state.model.version ? ", which is live" : ""}, on ${counted(checked, "random check")}`),
    element("ul", {},
      line(accepted_right, "of the accepted answers are right", "No accepted answer has been checked yet."),
      line(unknowns_accepted, "of the unknown inputs slip through as known", "No unknown input has turned up yet."),
      line(knowns_rejected, "of the known inputs are rejected", "No known input has turned up yet.")),
  ];
}

let lastCount = null, lastStep = null;
onState(({ checks, store, review, undo }) => {
  say(byId("to-check"), checks.waiting ? number(checks.waiting) : "");
  byId("check-switch").hidden = review || !store.keeps_images;
  byId("checks-on").checked = checks.per_day > 0;
  if (document.activeElement !== byId("per-day") && checks.per_day) byId("per-day").value = checks.per_day;
  say(byId("check-note"), checks.waiting ? `${counted(checks.waiting, "answer")} to check. Correct the name under each wrong one, or write “unknown”. Then confirm them all, with the button or the key C.`
    : !store.keeps_images ? "This service was started with --no-images, so it keeps nothing to check."
    : review ? "Nothing is left to check. Run the command with --spot-check N to check N of the answers."
    : checks.per_day ? "Nothing is left to check. More will be chosen as inputs come."
    : "Spot checks keep a few of the inputs that the model has answered, so that you can see how often it is right, and correct it.");
  redraw(byId("estimates"), [checks.estimates, state.model.version], () => checks.estimates.length ? [
    element("h2", {}, "How it does on your inputs"), ...checks.estimates.slice(0, 2).map((one) => element("div", { class: "panel" }, estimates(one))),
    element("p", { class: "note" }, "The true figure lies in the range at least 19 times in 20."),
  ] : []);
  // A screenful stays while it is being read. A step of this tab, or a first arrival, brings a new one.
  const hasStepped = undo?.number !== lastStep, isEmpty = !shown.length || checks.waiting === 0;
  if (isOpen("check")) {
    if (!isSending && (hasStepped || (isEmpty && checks.waiting !== lastCount))) load();
    [lastCount, lastStep] = [checks.waiting, undo?.number];
  }
  byId("check-again").hidden = !shown.length;
});
