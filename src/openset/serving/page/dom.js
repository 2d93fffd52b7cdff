// Building the page. Text is only ever added as text, so no name can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);

/** Shows the node with this text, or hides it where there is none. */
export function say(node, text) {
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

const drawnFrom = new WeakMap();

/** Draws again only when the data has changed, so that polling keeps the focus where it is. */
export function redraw(node, data, draw) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(node) === key) return;
  drawnFrom.set(node, key);
  node.replaceChildren(...[draw()].flat().filter(Boolean));
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) =>
  `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
export const percent = (share) => `${+(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
export const note = (...text) => element("p", { class: "note" }, ...text);
/** A user's name, which may run from right to left within a sentence that does not. */
export const named = (name) => element("bdi", {}, name);
export const when = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const isOpen = (view) => !document.querySelector(`[data-view=${view}]`)?.hidden;

/** Resolves to whether the person chose the action. */
export function ask(question, action) {
  const dialog = byId("question");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
