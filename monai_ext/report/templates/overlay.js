// What is drawn over a B-scan. Paths are in the scan's coordinates, and line widths in the screen's.
const DOUBT_COLOUR = "#ff9500", DEVICE_COLOUR = "#ffee00", UNGRADABLE_COLOUR = "#ff4d5e";
const SCALE_BARS_UM = [200, 100, 50, 20, 10, 5], MAX_SCALE_BAR_PX = 70;

/** A path along a line of rows, broken at its gaps. */
function linePath(rows) {
  const path = new Path2D();
  rows.forEach((row, ascan) => path[Number.isFinite(rows[ascan - 1]) ? "lineTo" : "moveTo"](ascan, row));
  return path;
}

function bandPath(top, bottom) {
  const path = linePath(top);
  for (let ascan = bottom.length - 1; ascan >= 0; ascan--) path.lineTo(ascan, bottom[ascan]);
  return path;
}

function columnPath(marks, mark, top, bottom) {
  const path = new Path2D();
  for (let ascan = 0; ascan < marks.length; ascan++) {
    const start = ascan;
    while (marks[ascan] & mark) ascan++;
    if (ascan > start) path.rect(start - 0.5, top, ascan - start, bottom - top);
  }
  return path;
}

class Overlay {
  /** `matrix` takes the scan's coordinates to those of `context`, which is `size` large. */
  constructor(context, matrix, size) {
    Object.assign(this, { context, matrix, size });
  }

  placed(path) {
    const placed = new Path2D();
    placed.addPath(path, this.matrix);
    return placed;
  }

  stroke(path, strokeStyle, lineWidth, dashes = []) {
    Object.assign(this.context, { strokeStyle, lineWidth, globalAlpha: 1 }).setLineDash(dashes);
    this.context.stroke(this.placed(path));
  }

  fill(path, fillStyle, globalAlpha) {
    Object.assign(this.context, { fillStyle, globalAlpha }).fill(this.placed(path));
  }

  /** Draw only inside `path`. */
  within(path, draw) {
    this.context.save();
    this.context.clip(this.placed(path));
    draw();
    this.context.restore();
  }

  hatch(path, strokeStyle) {
    const { context, size: [width, height] } = this;
    this.within(path, () => {
      Object.assign(context, { strokeStyle, lineWidth: 1.5, globalAlpha: 0.55 }).setLineDash([]);
      context.beginPath();
      for (let x = 0; x < width + height; x += 11) context.moveTo(x, 0), context.lineTo(x - height, height);
      context.stroke();
    });
  }

  /** `shown` says for each of the viewer's switches whether it is on. */
  labels(scan, { rows, deviceRows, lesionPaths, marks }, shown) {
    const colourOf = (boundary) => scan.boundaries[boundary][1];
    if (shown.layers) rows.slice(1).forEach((bottom, at) => this.fill(bandPath(rows[at], bottom), colourOf(at), 0.35));
    if (shown.boundaries) rows.forEach((line, at) => this.stroke(linePath(line), colourOf(at), 1.3));
    if (shown.device) for (const line of deviceRows) this.stroke(linePath(line), DEVICE_COLOUR, 1.2, [4, 4]);
    lesionPaths.forEach(({ outline, area }, at) => {
      if (shown.filled) this.fill(area, scan.lesions[at][1], 0.45);
      if (shown.lesions) this.stroke(outline, scan.lesions[at][1], 1.6);
    });
    if (!shown.quality) return;
    for (const [mark, colour] of [[scan.marks.excluded, "#c5ccd5"], [scan.marks.ungradable, UNGRADABLE_COLOUR]]) {
      if (marks.some((one) => one & mark)) this.hatch(columnPath(marks, mark, -0.5, scan.height - 0.5), colour);
    }
    const floor = Math.min(scan.height - 0.5, (this.size[1] - this.matrix.f) / this.matrix.d);
    this.fill(columnPath(marks, scan.marks.doubtful, floor - 8 / this.matrix.d, floor), DOUBT_COLOUR, 1);
  }

  /** White on a dark edge, which shows on any background. `path` is in the screen's coordinates. */
  sign(path, dashes = []) {
    for (const [strokeStyle, lineWidth] of [["#000", 3], ["#fff", 1.2]]) {
      Object.assign(this.context, { strokeStyle, lineWidth, globalAlpha: 1 }).setLineDash(dashes);
      this.context.stroke(new Path2D(path));
    }
  }

  xOf(ascan) {
    return this.matrix.a * ascan + this.matrix.e;
  }

  fovea(ascan) {
    this.sign(`M${this.xOf(ascan)} ${Math.max(this.matrix.f, 0) + 18}l6 -14h-12z`);
  }

  ascan(ascan) {
    this.sign(`M${this.xOf(ascan)} 0v${this.size[1]}`, [3, 9]);
  }

  /** Returns the length of the bar's arms. */
  scaleBar({ axialUm, lateralUm }) {
    const [across, down] = [this.matrix.a / lateralUm, this.matrix.d / axialUm];
    const um = SCALE_BARS_UM.find((one) => one * down <= MAX_SCALE_BAR_PX) ?? SCALE_BARS_UM.at(-1);
    this.sign(`M10 ${this.size[1] - 32 - um * down}v${um * down}h${um * across}`);
    return um;
  }
}
