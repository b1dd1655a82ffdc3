// Which head is shown. The address ends in #layer-head, so a head can be linked to.

const view = { layer: -1, head: 0, query: cells - 1, weights: null };

function choose(layer, head) {
  if (layer !== view.layer) paintThumbnails(layer);
  Object.assign(view, { layer, head, weights: weightsOf(layer, head) });
  const row = report.rows[rowIndex(layer, head)];
  byId("head-title").textContent = headName(row);
  paint(byId("map"), layer, view.weights);
  shadeText(view);
  drawFigures(row);
  drawProfile(row);
  markChosen(headButtons(), rowIndex(layer, head));
  markChosen(byId("thumbnails").children, head);
  markChosen(byId("layers").tBodies[0].rows, layer);
  location.replace(`#${row.layer}-${row.head}`);
}

function chooseFromAddress() {
  const index = Math.max(0, report.rows.findIndex((row) => location.hash === `#${row.layer}-${row.head}`));
  if (index !== rowIndex(view.layer, view.head)) choose(Math.floor(index / report.heads), index % report.heads);
}

function moveByKey(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const within = (index, size) => Math.min(Math.max(index, 0), size - 1);
  choose(within(view.layer + step[0], report.layers.length), within(view.head + step[1], report.heads));
  headButtons()[rowIndex(view.layer, view.head)].focus();
}

document.title = `Attention in ${visible(report.model)}`;
byId("model").textContent = document.title;
byId("summary").textContent = `${count(report.tokens, "token")} of ` +
  `${report.text === null ? "the built-in story" : visible(report.text)} · ` +
  `${count(report.layers.length, "layer")} × ${count(report.heads, "head")}`;

buildOverview(choose);
colourOverview();
buildTable((layer) => choose(layer, view.head));
buildHeatMap(view, (head) => choose(view.layer, head));
chooseFromAddress();

byId("overview").onkeydown = moveByKey;
byId("measure").onchange = colourOverview;
byId("profile-kind").onchange = () => choose(view.layer, view.head);
byId("scale").onchange = () => {
  paintThumbnails(view.layer);
  choose(view.layer, view.head);
};
addEventListener("hashchange", chooseFromAddress);
