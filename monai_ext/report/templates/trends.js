// One eye's card: its thickness and lesions over time, and the table of its visits.
const EYE_ORDERS = {
  doubt: (a, b) => a.rank - b.rank,
  patient: (a, b) => collator.compare(a.patient, b.patient) || b.side.localeCompare(a.side),
};
const SIDES = { R: "right eye", L: "left eye", "": "eye not stated" };
const CHART = { width: 600, height: 150, left: 44, right: 36, top: 10, bottom: 24, labelRoom: 72 };
// An axis spans at least this much, so that noise does not look like a response.
const LEAST_SPAN = { "µm": 100, nL: 50, "mm²": 0.05 };
const DOUBTFUL = 1;

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const visitName = (scan) => scan.visit || scan.date || scan.scan;
const scale = (low, high, start, end) => (value) =>
  high > low ? start + ((value - low) / (high - low)) * (end - start) : (start + end) / 2;

function ticksFor(values, unit) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const padding = Math.max(LEAST_SPAN[unit] - (most - least), 0) / 2;
  const [low, high] = unit === "µm" ? [Math.max(least - padding, 0), most + padding] : [0, Math.max(most, LEAST_SPAN[unit])];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= (high - low) / 4);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => +((first + n) * step).toPrecision(6));
}

// The measures of one unit. Time runs by the dates if every visit has one.
function chartOf(eye, unit) {
  const known = (index) => eye.scans.map((scan) => scan.values[index]).filter((value) => value !== null);
  let series = [...study.measures.entries()].filter(([index, one]) => one.unit === unit && known(index).length);
  const present = series.filter(([index]) => known(index).some(Boolean));
  series = unit === "µm" || !present.length ? series.slice(0, 1) : present;
  // Fluid is the sum of IRF and SRF, so it is drawn only if some visit has nothing finer.
  const counts = Object.fromEntries(series.map(([index, { title }]) => [title, known(index).length]));
  if ((counts.IRF ?? counts.SRF) === counts.fluid) series = series.filter(([, { title }]) => title !== "fluid");
  if (!series.length) return null;

  const dated = eye.scans.every((scan) => scan.date);
  const times = eye.visits.map(([scan], number) => (dated ? Date.parse(scan.date) : number));
  const ticks = ticksFor(series.flatMap(([index]) => known(index)), unit);
  const x = scale(times[0], times.at(-1), CHART.left + 12, CHART.width - CHART.right);
  const y = scale(ticks[0], ticks.at(-1), CHART.height - CHART.bottom, CHART.top);
  const grid = ticks.map((tick) => [
    svg("line", { x1: CHART.left, x2: CHART.width - CHART.right + 12, y1: y(tick), y2: y(tick) }),
    svg("text", { x: CHART.left - 6, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
  ]);
  let lastLabel = -Infinity;
  const labels = eye.visits.map(([scan], number) => {
    if (x(times[number]) - lastLabel < CHART.labelRoom) return null;
    lastLabel = x(times[number]);
    return svg("text", { x: lastLabel, y: CHART.height - 6, "text-anchor": "middle" }, visitName(scan).slice(0, 12));
  });
  let anyApart = false;
  const lines = series.map(([index, { title, colour }]) => {
    const points = eye.visits.flatMap((visit, number) =>
      visit.filter((scan) => scan.values[index] !== null).map((scan) => [scan, x(times[number]), y(scan.values[index])]));
    // A volume over less or more retina than at baseline would look like a change, so it stands apart.
    const apart = (scan) => unit !== "µm" && scan.codes.includes(study.comparedInPart);
    const stroke = colour ?? "currentColor";
    const dots = points.map(([scan, cx, cy]) => {
      const change = scan.changes[index] ? `, ${scan.changes[index]} since baseline` : "";
      const doubtful = scan.doubt >= DOUBTFUL && scan.review === "unreviewed";
      const dot = svg("circle", { cx, cy, r: 4, stroke, fill: apart(scan) ? "#fff" : stroke, class: doubtful && "doubtful" });
      return svg("a", { href: reportOf(scan) }, dot, svg("title", {}, `${visitName(scan)}: ${title} ${scan.texts[index]} ${unit}${change}`));
    });
    const line = (through, kind) =>
      eye.side && svg("polyline", { points: through.map(([, ...place]) => place).join(" "), stroke, class: kind });
    const alike = points.filter(([scan]) => !apart(scan));
    anyApart ||= alike.length < points.length;
    return [alike.length < points.length && line(points, "partial"), line(alike), ...dots];
  });
  const name = unit === "µm" ? series[0][1].title : "Lesions";
  const legend = series.filter(([, one]) => one.colour).map(([, { title, colour }]) =>
    html("span", {}, html("i", { class: "swatch", style: `background: ${colour}` }), title));
  return html("figure", {}, html("figcaption", {}, html("b", {}, `${name}, ${unit}`), legend, anyApart && "○ other area than at baseline"),
    svg("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `${name} over time` }, grid, labels, lines));
}

function visitTable(eye) {
  const columns = columnsOf(eye.scans).filter(({ title }) => title !== "Patient" && title !== "Eye");
  const headings = columns.map((column) => html("th", { class: column.kind }, headingOf(column)));
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, eye.scans.map((scan) => rowOf(scan, columns))));
}

function cardOf(eye, open) {
  const doubtful = eye.scans.filter((scan) => scan.doubt >= DOUBTFUL && scan.review !== "accepted");
  const codes = new Set(doubtful.map((scan) => scan.codes[0]).filter(Boolean));
  const title = html("h2", {}, `${eye.patient}, ${SIDES[eye.side]} `, [...codes].map(chip));
  const link = eye.comparison
    ? html("a", { href: fileOf(eye.comparison, "comparison.html") }, "Compare visits")
    : eye.scans.some((scan) => scan.changes.some((text) => /\d/.test(text))) &&
      html("small", {}, "To compare these visits, run the manifest again, with reports.");
  const visits = html("details", { open: open && "open" }, html("summary", {}, counted(eye.visits.length, "visit")));
  const expand = () => visits.children.length === 1 && visits.append(visitTable(eye));
  if (open) expand();
  visits.addEventListener("toggle", expand);
  const charts = Object.keys(LEAST_SPAN).map((unit) => chartOf(eye, unit));
  return html("section", { class: "eye" }, html("header", {}, title, link), html("div", { class: "charts" }, charts), visits);
}
