const data = JSON.parse(byId("data").textContent);
const [metric, against, logX, logY] = ["metric", "against", "logX", "logY"].map(byId);
const ranking = byId("ranking");
const columnsOf = new Map([...(ranking?.rows ?? [])].map((row) => [row, [...row.cells]])); // as first written
const boxes = new Map([...document.querySelectorAll("#ranking input")].map((box) => [Number(box.closest("tr").dataset.cell), box]));
const colour = (slot) => `var(--c${slot % 8})`;
const numbers = (text) => text.split(" ").map(Number);
const named = (name) => data.metrics.find((own) => own.name === name);

// The controls and the chart both follow this, and the browser's history keeps it for Back.
let view = {
  metric: data.metric, against: "step", logX: false, logY: named(data.metric)?.log,
  slots: new Map(data.shown.map((cell, slot) => [cell, slot])), // the colour of each cell that is drawn
};

function change(changes) {
  view = { ...view, ...changes };
  history.replaceState({ view, cells: data.cells }, "");
  if ("metric" in changes) sortRanking();
  draw();
}

function draw() {
  [metric.value, against.value, logX.checked, logY.checked] = [view.metric, view.against, view.logX, view.logY];
  for (const [cell, box] of boxes) {
    box.checked = view.slots.has(cell);
    box.style.accentColor = box.checked ? colour(view.slots.get(cell)) : "";
  }
  const all = named(view.metric).curves;
  const curves = [...view.slots].filter(([cell]) => all[cell]?.against[view.against]).map(([cell, slot]) => ({
    name: data.names[cell] || view.metric, colour: colour(slot), isDashed: slot >= 8, blowsUp: all[cell].blowsUp,
    x: numbers(all[cell].against[view.against]), median: numbers(all[cell].median), band: all[cell].band.map(numbers),
  }));
  drawChart(curves, { x: data.against[view.against], y: view.metric, logX: view.logX, logY: view.logY });
  byId("caption").textContent = [
    data.cells > curves.length && `${curves.length} of ${format(data.cells, 9)} cells are drawn.`,
    curves.some((curve) => curve.band.length) && "A line is the trials' median, and its band runs from their 10th to their 90th percentile.",
    chart.querySelector(".cross") && "A cross marks where a line diverged.",
    "To read values, point, tap or use the arrow keys.",
  ].filter(Boolean).join(" ");
}

// Rows go in the order of the metric, and the columns that decide it go next to the names.
function sortRanking() {
  if (!ranking) return;
  const { ranks, sortKeys, rule } = named(view.metric);
  const keys = columnsOf.get(ranking.rows[0]).map((title) => title.dataset.key);
  const deciding = sortKeys.map((key) => keys.indexOf(key)), order = [...new Set([0, ...deciding, ...keys.keys()])];
  for (const [row, columns] of columnsOf) {
    columns.forEach((entry, at) => entry.classList.toggle("sorted", deciding.includes(at)));
    row.replaceChildren(...order.map((at) => columns[at]));
  }
  const body = ranking.tBodies[0], rank = (row) => ranks[row.dataset.cell];
  for (const row of [...body.rows].sort((a, b) => rank(a) - rank(b))) {
    row.querySelector(".rank").textContent = rank(row);
    body.append(row);
  }
  byId("rule").textContent = rule;
}

function toggle(cell) {
  const slots = new Map(view.slots), taken = new Set(slots.values());
  let slot = 0;
  while (taken.has(slot)) slot++;
  if (!slots.delete(cell)) slots.set(cell, slot);
  change({ slots });
}

if (data.metrics.length) {
  for (const { name } of data.metrics) add(metric, "option", { value: name }, name);
  for (const [value, name] of Object.entries(data.against)) add(against, "option", { value }, name);
  metric.onchange = () => change({ metric: metric.value, logY: named(metric.value).log });
  against.onchange = () => change({ against: against.value });
  logX.onchange = logY.onchange = () => change({ logX: logX.checked, logY: logY.checked });
  for (const [cell, box] of boxes) box.onchange = () => toggle(cell);
  // Only a new width: a phone's height changes as it scrolls, which must not clear a reading.
  let width = chart.clientWidth;
  window.onresize = () => width !== (width = chart.clientWidth) && draw();
  // The file may have been written again since the view was kept.
  const kept = history.state?.cells === data.cells && history.state.view;
  if (kept && named(kept.metric)) view = kept;
  byId("controls").hidden = false;
  sortRanking();
  draw();
} else {
  chart.remove();
  byId("caption").textContent = "Nothing has been recorded yet.";
}
