"use strict";
const byId = (id) => document.getElementById(id);
const chart = byId("chart");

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
  const isWhole = inDecades || values.every(Number.isInteger);
  const gap = Math.max(power * [1, 2, 5, 10].find((m) => 1.001 * m * power >= rough), +isWhole);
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

// A curve has a name, a colour, `x`, `median` and a `band` of two lists or none. An infinite value
// means diverged. `axes` has the titles `x` and `y`, and the flags `logX` and `logY`.
function drawChart(curves, axes) {
  const width = chart.clientWidth, height = Math.round(Math.min(400, Math.max(260, width * 0.55)));
  chart.replaceChildren();
  chart.setAttribute("height", height);
  // Curves that blow up may leave the frame, so that they do not flatten the others.
  const tame = curves.filter((curve) => !curve.blowsUp);
  const values = (tame.length ? tame : curves).flatMap((curve) => [curve.median, ...curve.band].flat());
  const top = 28, right = width - 18, bottom = height - 40;
  const y = scale([...values, ...curves.map((c) => c.median[0])], axes.logY, bottom, top, 7, tame.length ? 0.04 : 0.15);
  const left = 14 + 7 * Math.max(3, ...y.ticks.map((tick) => format(tick, 9).length));
  const x = scale(curves.flatMap((curve) => curve.x), axes.logX, left, right, width / 90, 0);
  for (const tick of y.ticks) {
    add(chart, "line", { x1: left, x2: right, y1: y(tick), y2: y(tick) });
    add(chart, "text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick, 9));
  }
  for (const tick of x.ticks) {
    add(chart, "line", { x1: x(tick), x2: x(tick), y1: top, y2: bottom });
    add(chart, "text", { x: x(tick), y: bottom + 17, "text-anchor": "middle" }, format(tick));
  }
  add(chart, "text", { id: "yTitle", x: left, y: 14 }, axes.y);
  add(chart, "text", { id: "xTitle", x: (left + right) / 2, y: height - 4, "text-anchor": "middle" });
  const frame = [left, top, right - left, bottom - top];
  const plot = add(chart, "svg", { x: left, y: top, width: frame[2], height: frame[3], viewBox: frame.join(" ") });
  const isInView = (cost) => cost > 0 || !axes.logX;
  for (const curve of curves) {
    const isDrawn = (_, at) => isFinite(curve.median[at]) && isInView(curve.x[at]);
    const points = (ys) => ys.map((value, at) => [x(curve.x[at]), y(value)]).filter(isDrawn);
    const style = `color:${curve.colour}`, measured = points(curve.median);
    if (curve.band.length) {
      const outline = [...points(curve.band[0]), ...points(curve.band[1]).reverse()];
      add(plot, "polygon", { class: "band", style, points: outline.join(" ") });
    }
    const dashes = curve.isDashed ? "6 3" : "none";
    add(plot, "polyline", { class: "line", style, "stroke-dasharray": dashes, points: measured.join(" ") });
    for (const [cx, cy] of measured.length <= 12 ? measured : []) {  // or a bare line would pass for the path
      add(plot, "circle", { cx, cy, r: 3.5, fill: "currentColor", style });
    }
    const end = curve.median.findLastIndex(isFinite) + 1;
    if (end < curve.x.length) {
      const spot = [x(curve.x[end]), curve.median[end] > 0 ? top : bottom], last = measured.at(-1) ?? spot;
      if (last[1] >= top && last[1] <= bottom) add(plot, "path", { class: "line lost", style, d: `M${last}L${spot}` });
      add(chart, "path", { class: "line cross", style, d: `M${spot}m-5-5l10 10m0-10l-10 10` });
    }
  }
  add(plot, "line", { id: "cursor", y1: top, y2: bottom });
  const costs = [...new Set(curves.flatMap((curve) => curve.x))].filter(isInView).sort((a, b) => a - b);
  connectReadout(curves, costs, x, axes.x);
}

// The last value measured by that cost, with the cost at which it was if that is another.
function reading({ x, median }, cost) {
  const at = x.findLastIndex((own) => own <= cost);
  if (at < 0) return ["", `starts at ${format(x[0], 6)}`];
  if (!isFinite(median[at])) return median.slice(at).some(isFinite) ? ["", "not measured"] : ["diverged", ""];
  if (cost > x.at(-1)) return ["", `ended at ${format(x.at(-1), 6)}`];
  return [format(median[at]), x[at] < cost ? `at ${format(x[at], 6)}` : ""];
}

// The legend gives each curve's last value, or its value at the cost that a pointer or a key picks.
function connectReadout(curves, costs, x, title) {
  byId("legend").replaceChildren();
  const fields = curves.map((curve) => {
    const item = add(byId("legend"), "li");
    add(item, "i", { style: `color:${curve.colour};border-top-style:${curve.isDashed ? "dashed" : "solid"}` });
    add(item, "span", {}, curve.name);
    return [add(item, "b"), add(item, "small")];
  });
  const last = costs.length - 1;
  let place = null;
  const read = (wanted) => {
    place = wanted === null || last < 0 ? null : Math.min(Math.max(wanted, 0), last);
    const cost = costs[place], where = place === null ? title : `${title}: ${format(cost, 6)}`;
    const readings = curves.map((curve) => reading(curve, cost ?? curve.x.at(-1)));
    readings.forEach((texts, at) => texts.forEach((text, part) => (fields[at][part].textContent = text)));
    for (const end of ["x1", "x2"]) byId("cursor").setAttribute(end, place === null ? -1 : x(cost));
    byId("xTitle").textContent = where;
    chart.ariaValueMax = last;
    chart.ariaValueNow = place ?? last;
    chart.ariaValueText = [where, ...curves.map((curve, at) => `${curve.name}: ${readings[at].join(" ")}`)].join("; ");
  };
  chart.onpointerdown = chart.onpointermove = (event) => {
    const pixel = event.clientX - chart.getBoundingClientRect().left;
    const distance = (at) => Math.abs(x(costs[at]) - pixel);
    read(costs.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0));
  };
  chart.onpointerleave = (event) => event.pointerType === "mouse" && read(null);  // a tap's reading stays
  chart.onblur = () => read(null);
  chart.onkeydown = (event) => {
    const from = place ?? last, page = Math.ceil(last / 10);
    const moves = {
      ArrowLeft: from - 1, ArrowRight: (place ?? -1) + 1, PageUp: from - page, PageDown: (place ?? 0) + page,
      Home: 0, End: last, Escape: null,
    };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    read(moves[event.key]);
  };
  read(null);
}
