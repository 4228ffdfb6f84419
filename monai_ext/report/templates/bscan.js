// One B-scan's labels, unpacked. Positions are [A-scan, row], with whole numbers at pixel centres.

/** Each line's row in every A-scan: our boundaries, then the device's. NaN is a gap. */
function unpackLines(text, { width, boundaries, deviceLines, stepsPerRow }) {
  const steps = unpack(text, Uint16Array);
  const count = boundaries.length + deviceLines, points = steps.length / count;
  return Array.from({ length: count }, (_, line) => {
    const rowAt = (point) => (steps[line * points + point] || NaN) / stepsPerRow - 0.5;
    return new Float32Array(width).map((_, ascan) => {
      const point = (ascan * (points - 1)) / Math.max(width - 1, 1), before = rowAt(Math.floor(point));
      return before + (point % 1) * (rowAt(Math.ceil(point)) - before);
    });
  });
}

/** For each class, the paths around and over its pixels. */
function traceLesions(labels, { width, height, lesions }) {
  const paths = lesions.map(() => ({ outline: new Path2D(), area: new Path2D() }));
  for (let row = 0; row < height; row++) {
    for (let ascan = 0, start = 0; ascan < width; ascan++) {
      const at = row * width + ascan, label = labels[at];
      if (!label) continue;
      const { outline, area } = paths[label - 1], x = ascan - 0.5, y = row - 0.5;
      const edge = (x0, y0, x1, y1) => (outline.moveTo(x0, y0), outline.lineTo(x1, y1));
      if (labels[at - width] !== label) edge(x, y, x + 1, y);
      if (labels[at + width] !== label) edge(x, y + 1, x + 1, y + 1);
      if (ascan === 0 || labels[at - 1] !== label) {
        edge(x, y, x, y + 1);
        start = x;
      }
      if (ascan === width - 1 || labels[at + 1] !== label) {
        edge(x + 1, y, x + 1, y + 1);
        area.rect(start, y, x + 1 - start, 1);
      }
    }
  }
  return paths;
}

function unpackBscan(packed, scan) {
  const lines = unpackLines(packed.lines, scan);
  const lesions = unpackRuns(packed.lesions, scan.width * scan.height);
  return {
    rows: lines.slice(0, scan.boundaries.length),
    deviceRows: lines.slice(scan.boundaries.length),
    marks: unpackRuns(packed.marks, scan.width),
    lesions,
    lesionPaths: traceLesions(lesions, scan),
  };
}

/** In words, where a point is and how thick the retina is there. `row` may be null. */
function describePoint(scan, bscan, [ascan, row]) {
  const { boundaries, lesions, axialUm, width, marks } = scan;
  const rows = bscan.rows.map((line) => line[ascan]), mark = bscan.marks[ascan];
  const thickness = (top, bottom) =>
    `${boundaries[top][0]} to ${boundaries[bottom][0]} ` +
    `${Math.round((rows[bottom] - rows[top]) * (axialUm ?? 1))} ${axialUm ? "µm" : "rows"}`;
  const layer = row === null ? -1 : rows.findIndex((one) => one > row) - 1;
  const words = [`A-scan ${ascan}`, row !== null && `row ${row}`];
  if (mark & marks.ungradable) words.push("ungradable");
  else if (mark & marks.excluded) words.push("not measured");
  else if (rows.length > 1) words.push(thickness(0, rows.length - 1), layer >= 0 && thickness(layer, layer + 1));
  words.push(row !== null && lesions[bscan.lesions[row * width + ascan] - 1]?.[0], mark & marks.doubtful && "doubtful");
  return words.filter(Boolean).join(" · ");
}
