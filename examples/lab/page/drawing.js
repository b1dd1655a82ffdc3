// What the page's parts share. Text enters the document through `make` and `textContent`, never as markup.

const byId = (id) => document.getElementById(id);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const token = (text) => make("span", { className: "token" }, text);
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const span = (first, last) => (first === last ? `${first}` : `${first}–${last}`);

function markChosen(elements, chosen) {
  [...elements].forEach((element, index) => element.classList.toggle("chosen", index === chosen));
}

// From light to dark, so that the order survives colour blindness and printing in grey.
const RAMP = [[252, 253, 235], [199, 233, 180], [90, 190, 192], [32, 120, 180], [37, 52, 148], [8, 20, 70]];

/** The colour of a level from 0 to 1. */
function shade(level) {
  const place = Math.min(Math.max(level, 0), 1) * (RAMP.length - 1);
  const stop = Math.min(Math.floor(place), RAMP.length - 2);
  return RAMP[stop].map((low, i) => Math.round(low + (RAMP[stop + 1][i] - low) * (place - stop)));
}

const css = (colour) => `rgb(${colour})`;

function drawLegend(legend, least, most) {
  const ramp = make("div");
  ramp.style.background = `linear-gradient(to right, ${RAMP.map(css)})`;
  legend.replaceChildren(least, ramp, most);
}

/** While the pointer is over `element`, shows the nodes that `describe(event)` returns. */
function addTooltip(element, describe) {
  const tooltip = byId("tooltip");
  element.addEventListener("pointerleave", () => (tooltip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    tooltip.replaceChildren(...describe(event));
    tooltip.hidden = false;
    tooltip.style.left = tooltip.style.top = "0";
    const beside = (at, size, room) => `${at + 16 + size < room ? at + 16 : Math.max(0, at - 16 - size)}px`;
    const { offsetWidth, offsetHeight } = tooltip;
    tooltip.style.left = beside(event.clientX, offsetWidth, document.documentElement.clientWidth);
    tooltip.style.top = beside(event.clientY, offsetHeight, innerHeight);
  });
}
