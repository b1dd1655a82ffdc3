// The grid of all heads, and the table of layers.

const sparsityOver = (prefix, pairs) =>
  report.thresholds.map((threshold) => ({
    key: `${prefix}_${threshold}`,
    name: `Below ${threshold}, ${pairs} pairs`,
    meaning: `Sparsity: the share of ${pairs} pairs whose weight is below ${threshold}.`,
    column: `< ${threshold}`,
    format: percent,
  }));

const SUMMARIES = [
  { key: "entropy", name: "Entropy", format: (nats) => nats.toFixed(2),
    meaning: "The mean entropy of a query's weights, in nats. A low one means few keys." },
  { key: "mean_distance", name: "Mean distance", format: (tokens) => tokens.toFixed(1),
    meaning: "How many tokens back a query looks, on average by weight." },
  { key: "first_token", name: "First token", format: percent,
    meaning: "The mean weight on the first token, which many heads use as a sink." },
  { key: "own_token", name: "Own token", format: percent,
    meaning: "The mean weight that a query gives itself." },
  { key: "previous_token", name: "Previous token", format: percent,
    meaning: "The mean weight on the token just before the query." },
];
const OVER_ALL = sparsityOver("sparsity", "all");
const OVER_ALLOWED = sparsityOver("allowed_sparsity", "allowed");
const MEASURES = [...SUMMARIES, ...OVER_ALLOWED, ...OVER_ALL];

const chosenMeasure = () => MEASURES[byId("measure").selectedIndex];
const headName = (row) => `Layer ${row.layer}, head ${row.head}`;
const headButtons = () => byId("overview").querySelectorAll("button");

function buildOverview(choose) {
  const grid = byId("overview");
  grid.style.gridTemplateColumns = `22px repeat(${report.heads}, minmax(13px, 1fr))`;
  grid.append(make("span"));
  for (let head = 0; head < report.heads; ++head) grid.append(make("span", {}, `${head}`));
  report.rows.forEach((row, index) => {
    if (row.head === 0) grid.append(make("span", {}, `${row.layer}`));
    const layer = Math.floor(index / report.heads);
    const button = make("button", { ariaLabel: headName(row), onclick: () => choose(layer, row.head) });
    addTooltip(button, () => {
      const { name, key, format } = chosenMeasure();
      return [make("b", {}, format(row[key])), make("small", {}, `${headName(row)} · ${name}`)];
    });
    grid.append(button);
  });
  byId("measure").append(...MEASURES.map(({ key, name }) => make("option", { value: key }, name)));
}

function colourOverview() {
  const { key, meaning, format } = chosenMeasure();
  const values = report.rows.map((row) => row[key]);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  headButtons().forEach((button, index) => {
    button.style.background = css(shade(most > least ? (values[index] - least) / (most - least) : 0.5));
  });
  byId("meaning").textContent = meaning;
  drawLegend(byId("overview-legend"), format(least), format(most));
}

function buildTable(chooseLayer) {
  const density = { key: "mask_density", name: "Mask density", format: percent };
  const others = [density, ...SUMMARIES.slice(0, 3)];
  const columns = [...OVER_ALL, ...OVER_ALLOWED, ...others];
  const group = (title) => make("th", { colSpan: report.thresholds.length }, title);
  const titles = ["Layer", ...columns.map(({ column, name }) => column ?? name)];
  const line = (layer, index) =>
    make("tr", { onclick: () => chooseLayer(index) }, make("th", {}, `${layer.layer}`),
      ...columns.map(({ key, format }) => make("td", {}, format(layer[key]))));
  byId("layers").append(
    make("thead", {}, make("tr", {}, make("th"), group("All pairs"), group("Allowed pairs")),
      make("tr", {}, ...titles.map((title) => make("th", {}, title)))),
    make("tbody", {}, ...report.layers.map(line)));
}
