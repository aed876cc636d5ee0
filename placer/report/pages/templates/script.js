"use strict";
// The page reads without this script, which adds the switches and the tips. Names are only ever
// set as text.

const tip = document.getElementById("tip");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
const span = (first, last) => (first === last ? number(first) : `${number(first)}–${number(last)}`);

// The tip keeps clear of the stretch from `left` to `right`, if there is room.
function showTip(text, left, right, y) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = tip.style.top = "0";
  const { width, height } = tip.getBoundingClientRect();
  const beside = (from, to, size, room) => (to + 18 + size < room ? to + 18 : Math.max(0, from - 18 - size));
  tip.style.left = `${beside(left, right, width, document.documentElement.clientWidth)}px`;
  tip.style.top = `${beside(y, y, height, innerHeight)}px`;
}

const parsed = new WeakMap();
function factsOf(element, read) {
  if (!parsed.has(element)) parsed.set(element, JSON.parse(read(element)));
  return parsed.get(element);
}

function matrixTip(plot, event) {
  const { kind, ranks, block, side, gigabytes } = factsOf(plot, () => plot.dataset.matrix);
  const box = plot.getBoundingClientRect();
  const index = (offset, size) => Math.max(0, Math.min(side - 1, Math.floor((offset / size) * side)));
  const from = index(event.clientY - box.top, box.height);
  const to = index(event.clientX - box.left, box.width);
  const named = (at) => span(at * block, Math.min((at + 1) * block, ranks) - 1);
  const size = number(gigabytes[from * side + to] ?? 0);
  return `${kind}: ${size} GB per step\nfrom rank ${named(from)}\nto rank ${named(to)}`;
}

function addShape(parent, tag, attributes) {
  const shape = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return parent.appendChild(shape);
}

let highlight = null;
let pointedCell = null;

function clearHighlight() {
  highlight?.remove();
  highlight = pointedCell = null;
}

// Dims a map but for one cell and its peers.
function highlightPeers(map, cell, peers) {
  clearHighlight();
  pointedCell = cell;
  highlight = addShape(map, "g", {});
  const outline = ({ x, y, width, height }) => `M${x} ${y}h${width}v${height}h${-width}z`;
  const own = outline(cell.getBBox());
  const others = peers.map(([at]) => outline(map.querySelector(`[data-cell="${at}"]`).getBBox()));
  if (peers.length) {
    const veil = outline(map.viewBox.baseVal) + own + others.join("");
    addShape(highlight, "path", { class: "veil", d: veil });
  }
  for (const d of others) addShape(highlight, "path", { class: "peer", d });
  addShape(highlight, "path", { class: "pointed", d: own });
}

function cellTip(cell) {
  const map = cell.closest(".map");
  const section = map.closest(".maps");
  const read = () => section.querySelector("script").textContent;
  const { names, groups, pods, gpus, free, marks, jobs } = factsOf(section, read);
  const at = Number(cell.dataset.cell);
  const which = all(".map", section).indexOf(map);
  const [ranks, peers = [], more] = jobs[which][at] ?? [];
  if (cell !== pointedCell) highlightPeers(map, cell, peers);
  const place = [pods && `pod ${pods[at]}`, groups && `leaf group ${groups[at]}`];
  const distance = (other) => {
    if (groups && groups[other] === groups[at]) return ", same leaf group";
    if (pods && pods[other] !== pods[at]) return `, pod ${pods[other]}`;
    return groups ? `, leaf group ${groups[other]}` : "";
  };
  const lines = [
    names[at],
    place.filter(Boolean).join(", "),
    ranks ?? `${number(free[at])} of ${number(gpus[at])} GPUs free`,
    marks[which][at],
    peers.length && "Peers, with GB per step in both directions:",
    ...peers.map(([other, kinds, size]) => `${names[other]}: ${kinds} ${number(size)}${distance(other)}`),
    more && `and ${number(more)} more, not marked`,
  ];
  return lines.filter(Boolean).join("\n");
}

// Beside the map, where it hides no peer.
function showCell(cell) {
  const { left, right } = cell.closest(".map").getBoundingClientRect();
  showTip(cellTip(cell), left, right, cell.getBoundingClientRect().top);
}

function point(event) {
  const target = event.target.closest?.("[data-cell], [data-matrix], [data-tip]");
  // The gaps between cells keep the last cell's tip, or the map would flicker.
  if (!target && pointedCell?.closest(".map").contains(event.target)) return;
  if (target?.dataset.cell) return showCell(target);
  clearHighlight();
  const text = target?.dataset.matrix ? matrixTip(target, event) : target?.dataset.tip;
  showTip(text, event.clientX, event.clientX, event.clientY);
}

function dismiss() {
  clearHighlight();
  showTip("");
}

function stepThroughMap(event) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const cells = all("[data-cell]", event.currentTarget);
  const at = cells.indexOf(pointedCell);
  showCell(cells.at(at < 0 ? 0 : (at + step) % cells.length));
}

function switchView(event) {
  const section = event.target.closest("[data-view]");
  section.dataset.view = event.target.value;
  for (const part of all("[data-only]", section)) part.hidden = part.dataset.only !== event.target.value;
}

function switchPolicy({ target }) {
  for (const line of all(`polyline.series-${target.value}`)) line.toggleAttribute("hidden", !target.checked);
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

document.addEventListener("pointermove", point);
document.addEventListener("pointerdown", point);
document.addEventListener("keydown", (event) => event.key === "Escape" && dismiss());
document.documentElement.addEventListener("mouseleave", dismiss);
document.getElementById("theme").addEventListener("click", switchTheme);
for (const map of all(".map")) {
  map.addEventListener("keydown", stepThroughMap);
  map.addEventListener("blur", dismiss);
}
for (const switches of all("fieldset")) switches.addEventListener("change", switchView);
for (const box of all(".policies input")) box.addEventListener("change", switchPolicy);
for (const control of all("#theme, fieldset, .policies input")) control.hidden = false;
