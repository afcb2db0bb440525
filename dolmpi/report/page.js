"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [chart, metric, against, logX, logY] = ["chart", "metric", "against", "logX", "logY"].map(byId);
const colours = new Map(data.shown.map((cell, slot) => [cell, slot])); // of the cells that are drawn
const colour = (cell) => `var(--c${colours.get(cell) % 8})`;
const numbers = (text) => text.split(" ").map(Number);

// Users' text enters the page only here, as textContent.
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function format(value, digits = 4) {
  if (!isFinite(value)) return "";
  const size = Math.abs(value), rounded = Number(value.toPrecision(digits));
  if (size && (size < 1e-4 || size >= 1e6)) return rounded.toExponential().replace("+", "");
  return rounded.toLocaleString("en", { maximumSignificantDigits: digits });
}

// Maps values to pixels from `start` to `end`, and offers about `count` round ticks.
function scale(values, isLog, start, end, count, margin) {
  const warp = isLog ? Math.log10 : (value) => value;
  const warped = values.map(warp).filter(isFinite);
  let low = warped.reduce((a, b) => Math.min(a, b), warped[0] ?? 0);
  let high = warped.reduce((a, b) => Math.max(a, b), low);
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const pad = isFlat ? Math.abs(high) / 10 || 1 : margin * (high - low);
  [low, high] = [low - pad, high + pad];
  const inDecades = isLog && high - low >= 2;
  const [first, last] = isLog && !inDecades ? [10 ** low, 10 ** high] : [low, high];
  const rough = (last - first) / count, power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(power * [1, 2, 5, 10].find((m) => 1.001 * m * power >= rough), +inDecades);
  const ticks = [];
  for (let at = Math.ceil(first / gap); at * gap <= last + gap / 1e6; at++) {
    ticks.push(inDecades ? 10 ** (at * gap) : at * gap + 0);
  }
  const pixel = (value) => {
    const share = (warp(isLog ? Math.max(value, 0) : value) - low) / (high - low);
    return start + (end - start) * Math.min(Math.max(share, -20), 20);
  };
  return Object.assign(pixel, { ticks });
}

function chosenCurves() {
  const { curves } = data.metrics[metric.selectedIndex];
  return [...colours.keys()].filter((cell) => curves[cell]?.against[against.value]).map((cell) => {
    const { median, band, blowsUp } = curves[cell];
    const x = numbers(curves[cell].against[against.value]);
    return { cell, x, median: numbers(median), band: band.map(numbers), blowsUp };
  });
}

function draw() {
  const curves = chosenCurves();
  const width = chart.clientWidth, height = Math.round(Math.min(400, Math.max(260, width * 0.55)));
  chart.replaceChildren();
  chart.setAttribute("height", height);
  // Curves that blow up may leave the frame, so that they do not flatten the others.
  const tame = curves.filter((curve) => !curve.blowsUp);
  const values = (tame.length ? tame : curves).flatMap((curve) => [curve.median, ...curve.band].flat());
  const top = 24, right = width - 18, bottom = height - 40;
  const y = scale([...values, ...curves.map((c) => c.median[0])], logY.checked, bottom, top, 7, 0.04);
  const left = 14 + 7 * Math.max(3, ...y.ticks.map((tick) => format(tick, 9).length));
  const x = scale(curves.flatMap((curve) => curve.x), logX.checked, left, right, width / 90, 0);
  for (const tick of y.ticks) {
    add(chart, "line", { x1: left, x2: right, y1: y(tick), y2: y(tick) });
    add(chart, "text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick, 9));
  }
  for (const tick of x.ticks) {
    add(chart, "line", { x1: x(tick), x2: x(tick), y1: top, y2: bottom });
    add(chart, "text", { x: x(tick), y: bottom + 17, "text-anchor": "middle" }, format(tick));
  }
  add(chart, "text", { x: left, y: 14 }, data.metrics[metric.selectedIndex].name);
  const middle = { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" };
  const title = add(chart, "text", middle, data.against[against.value]);
  const frame = [left, top, right - left, bottom - top];
  const plot = add(chart, "svg", { x: left, y: top, width: frame[2], height: frame[3], viewBox: frame.join(" ") });
  byId("legend").replaceChildren();
  for (const curve of curves) {
    const isDrawn = (_, at) => isFinite(curve.median[at]) && (curve.x[at] > 0 || !logX.checked);
    const points = (ys) => ys.map((value, at) => `${x(curve.x[at])},${y(value)}`).filter(isDrawn);
    const style = `color:${colour(curve.cell)}`, isDashed = colours.get(curve.cell) >= 8;
    if (curve.band.length) {
      const outline = [...points(curve.band[0]), ...points(curve.band[1]).reverse()];
      add(plot, "polygon", { class: "band", style, points: outline.join(" ") });
    }
    const line = { class: "line", style, "stroke-dasharray": isDashed ? "6 3" : "none" };
    const measured = points(curve.median);
    add(plot, "polyline", { ...line, points: measured.join(" ") });
    for (const point of measured.length <= 12 ? measured : []) {  // or a bare line would pass for the path
      const [cx, cy] = point.split(",");
      add(plot, "circle", { cx, cy, r: 3.5, fill: "currentColor", style });
    }
    const item = add(byId("legend"), "li");
    add(item, "i", { style: `${style};border-top-style:${isDashed ? "dashed" : "solid"}` });
    add(item, "span", {}, data.names[curve.cell] || data.metrics[metric.selectedIndex].name);
    curve.reading = add(item, "b", {}, format(curve.median.at(-1)));
  }
  const hasBands = curves.some((curve) => curve.band.length);
  byId("caption").textContent = hasBands ? "A line is the trials' median, and its band runs from their 10th to their 90th percentile." : "";
  const cursor = add(plot, "line", { class: "cursor", x1: 0, x2: 0, y1: top, y2: bottom });
  const read = (pixel) => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, pixel);
    let reached = 0;
    for (const curve of curves) {
      const at = Math.max(curve.x.findLastIndex((value) => x(value) <= pixel), 0);
      curve.reading.textContent = format(curve.median[at]);
      reached = Math.max(reached, curve.x[at]);
    }
    title.textContent = data.against[against.value] + (pixel < width ? `: ${format(reached, 6)}` : "");
  };
  chart.onpointermove = (event) => read(event.clientX - chart.getBoundingClientRect().left);
  chart.onpointerleave = () => read(width);
}

function chooseMetric() {
  const { log, ranks } = data.metrics[metric.selectedIndex];
  logY.checked = log;
  const rows = [...document.querySelectorAll("tr[data-cell]")];
  for (const row of rows.sort((a, b) => ranks[a.dataset.cell] - ranks[b.dataset.cell])) {
    row.cells[0].textContent = ranks[row.dataset.cell];
    row.parentNode.append(row);
  }
  draw();
}

function connect(box) {
  const cell = Number(box.closest("tr").dataset.cell);
  const paint = () => (box.style.accentColor = colours.has(cell) ? colour(cell) : "");
  box.checked = colours.has(cell);
  box.onchange = () => {
    let slot = 0;
    while ([...colours.values()].includes(slot)) slot++;
    if (box.checked) colours.set(cell, slot);
    else colours.delete(cell);
    paint();
    draw();
  };
  paint();
}

if (data.metrics.length) {
  for (const { name } of data.metrics) add(metric, "option", {}, name);
  for (const [value, name] of Object.entries(data.against)) add(against, "option", { value }, name);
  metric.selectedIndex = data.metrics.findIndex(({ name }) => name === data.metric);
  metric.onchange = chooseMetric;
  against.onchange = logX.onchange = logY.onchange = window.onresize = draw;
  document.querySelectorAll("td input").forEach(connect);
  byId("controls").hidden = false;
  chooseMetric();
} else {
  byId("caption").textContent = "Nothing has been recorded yet.";
}
