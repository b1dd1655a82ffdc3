// One head's heat map with its axes, its layer's thumbnails, and the text shaded by one of its rows.

const LEAST_LOGARITHMIC = 1e-4;
const HIDDEN = [236, 239, 243];

const isLogarithmic = () => byId("scale").value === "log";
const level = (weight) => (isLogarithmic() ? 1 - Math.log(weight) / Math.log(LEAST_LOGARITHMIC) : weight);

function weightText(weight) {
  if (weight === 0) return `below ${Number((100 * report.page.least_weight).toPrecision(1))}%`;
  return `≈ ${Number((100 * weight).toPrecision(2))}%`;
}

function paint(canvas, layer, weights) {
  canvas.width = canvas.height = cells;
  const image = new ImageData(cells, cells);
  const pixels = new Uint32Array(image.data.buffer);
  const pixelOf = (colour) => new Uint32Array(Uint8Array.of(...colour, 255).buffer)[0];
  pixels.fill(pixelOf(HIDDEN));
  const known = new Map();  // there are at most 256 weights
  for (let query = 0; query < cells; ++query) {
    for (let key = query; key >= 0 && isAllowed(layer, query, key); --key) {
      const weight = weights(query, key);
      if (!known.has(weight)) known.set(weight, pixelOf(shade(level(weight))));
      pixels[query * cells + key] = known.get(weight);
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function paintThumbnails(layer) {
  byId("thumbnails").querySelectorAll("canvas").forEach((canvas, head) => {
    paint(canvas, layer, weightsOf(layer, head));
  });
  drawLegend(byId("map-legend"), isLogarithmic() ? `≤ ${percent(LEAST_LOGARITHMIC, 2)}` : "0%", "100%");
}

/** Labels as many cells as there is room for. */
function drawAxes() {
  const step = Math.ceil((11 * cells) / Math.max(1, byId("map").clientWidth));
  for (const [axis, side] of [[byId("query-axis"), "top"], [byId("key-axis"), "left"]]) {
    axis.replaceChildren();
    for (let cell = 0; cell < cells; cell += step) {
      const words = token([...cellTexts[cell]].slice(0, 40).join(""));
      const tick = make("div", { className: "tick" }, words, make("small", {}, `${firstToken(cell)}`));
      tick.style[side] = percent((cell + 0.5) / cells, 3);
      axis.append(tick);
    }
  }
}

function cellUnder(event) {
  const box = byId("map").getBoundingClientRect();
  const along = (share) => Math.min(Math.max(Math.floor(share * cells), 0), cells - 1);
  return [along((event.clientY - box.top) / box.height), along((event.clientX - box.left) / box.width)];
}

function describeCell({ layer, weights }, query, key) {
  const passage = (one, many, cell) => {
    const [first, last] = [firstToken(cell), lastToken(cell)];
    const characters = [...cellTexts[cell]];
    const words = characters.length > 300 ? `${characters.slice(0, 300).join("")}…` : cellTexts[cell];
    return [make("small", {}, `${first === last ? one : many} ${span(first, last)}`), token(words)];
  };
  const weight = isAllowed(layer, query, key) ? weightText(weights(query, key)) : "Hidden by the mask";
  return [make("b", {}, weight), ...passage("Query", "Queries", query), ...passage("Key", "Keys", key)];
}

function shadeText({ layer, weights, query }) {
  const pieces = [...byId("text").children];
  pieces.forEach((piece, key) => {
    const isSeen = isAllowed(layer, query, key);
    const depth = isSeen ? level(weights(query, key)) : 0;
    piece.classList.toggle("unseen", !isSeen);
    piece.style.background = isSeen ? css(shade(depth)) : "";
    piece.style.color = depth > 0.52 ? "white" : "";
  });
  markChosen(pieces, query);
}

function buildHeatMap(view, chooseHead) {
  const chooseQuery = (query) => shadeText(Object.assign(view, { query }));
  for (let head = 0; head < report.heads; ++head) {
    byId("thumbnails").append(make("button", { onclick: () => chooseHead(head) }, make("canvas"), `${head}`));
  }
  cellTexts.forEach((words, cell) => {
    const piece = Object.assign(token(words), { onclick: () => chooseQuery(cell) });
    addTooltip(piece, () => describeCell(view, view.query, cell));
    byId("text").append(piece);
  });

  const [frame, cursor] = [byId("frame"), byId("cursor")];
  cursor.style.width = cursor.style.height = percent(1 / cells, 3);
  addTooltip(frame, (event) => describeCell(view, ...cellUnder(event)));
  frame.onclick = (event) => chooseQuery(cellUnder(event)[0]);
  frame.onpointerleave = () => (cursor.hidden = true);
  frame.onpointermove = (event) => {
    [cursor.style.top, cursor.style.left] = cellUnder(event).map((cell) => percent(cell / cells, 3));
    cursor.hidden = false;
  };
  new ResizeObserver(drawAxes).observe(frame);

  const pooling = `A cell pools up to ${count(Math.ceil(report.tokens / cells), "token")} each way: it is the ` +
    "weight that its queries give to its keys together, on average, so each row sums to 100%.";
  byId("map-hint").textContent =
    `Queries run down and keys across; grey is hidden by the mask. ${cells < report.tokens ? pooling : ""}`;
}
