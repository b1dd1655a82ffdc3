// One head's figures and its distance profile.

function drawFigures(row) {
  const sparsity = { ...OVER_ALLOWED[0], name: `Allowed ${OVER_ALLOWED[0].column}` };
  const figure = ({ key, name, meaning, format }) =>
    make("div", { title: meaning }, make("dt", {}, name), make("dd", {}, format(row[key])));
  byId("figures").replaceChildren(...[...SUMMARIES, sparsity].map(figure));
}

function drawProfile(row) {
  const kind = byId("profile-kind").value;
  const values = row[kind].map((value) => value ?? 0);
  const most = Math.max(...values);
  const isShare = kind === "distance_mass";
  const format = (value) => (isShare ? percent(value) : value.toExponential(2));
  // A pair's weight falls through several decades with distance.
  const decades = 6;
  const height = (value) => (isShare ? value / most : Math.max(0, 1 + Math.log10(value / most) / decades));

  const bucket = ({ first, last }, index) => {
    const bar = make("i");
    bar.style.height = percent(height(values[index]));
    const label = first < 1024 ? `${first}` : `${first / 1024}k`;
    const column = make("div", { className: "bucket" }, make("div", {}, bar), label);
    const value = row[kind][index] === null ? "Hidden by the mask" : format(values[index]);
    addTooltip(column, () => [make("b", {}, value), make("small", {}, `${span(first, last)} tokens back`)]);
    return column;
  };
  byId("profile").replaceChildren(...report.distances.map(bucket));
  byId("profile-hint").textContent = `By tokens back from the query. The tallest bar is ${format(most)}` +
    (isShare ? "." : `; the scale is logarithmic, over ${decades} decades.`);
}
