// A tool turns a stroke into an edit, and sketches it until the server has answered.
// A stroke has the pointer's `points`, the `bscan` in which it began and the hand's settings then.
const GRAB_PX = 8, STRETCH_PER_SIZE = 6, SIZE_RANGE_PX = [2, 120], SIZE_STEP = 1.3;

function pathThrough(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...point);
  return path;
}

const sketchLine = (overlay, { points, boundary }, { scan }) => overlay.stroke(pathThrough(points), scan.boundaries[boundary][1], 2.5);

/** The boundary under the pointer, with a smooth stretch of it pulled to where the pointer is now. */
function pulledPoints({ points, rows, boundary, size, matrix }) {
  const line = rows[boundary], [ascan, row] = points.at(-1), middle = clamp(Math.round(ascan), 0, line.length - 1);
  const reach = Math.ceil((STRETCH_PER_SIZE * size) / matrix.a);
  return between(Math.max(middle - reach, -1), Math.min(middle + reach, line.length)).map((at) =>
    [at, line[at] + (row - line[middle]) * Math.cos(((at - middle) / reach) * (Math.PI / 2)) ** 2]);
}

function brush(labelOf, hint) {
  return {
    chooses: "lesion", hint, round: true,
    edit: (stroke) => ({
      kind: "paint", label: labelOf(stroke), points: stroke.points,
      radius: [stroke.matrix.a, stroke.matrix.d].map((scale) => Math.max(stroke.size / scale, 0.5)),
    }),
    sketch(overlay, { label, points }, { scan }, { size, rows, region }) {
      const draw = () => {
        Object.assign(overlay.context, { lineCap: "round", lineJoin: "round" });
        const [[ascan, row]] = points, colour = scan.lesions[label - 1]?.[1] ?? "#000000";
        overlay.stroke(pathThrough([[ascan + 0.01, row], ...points]), `${colour}88`, 2 * size);
      };
      if (label && region) overlay.within(bandPath(...region.map((at) => rows[at])), draw);
      else draw();
    },
  };
}

const TOOLS = {
  v: { chooses: "boundary", hint: () => "Choose a tool to correct the scan." },
  d: {
    chooses: "boundary", hint: () => "Draw along the boundary's true course.", sketch: sketchLine,
    edit: ({ boundary, points }) => points.length > 1 && { kind: "line", boundary, points },
  },
  g: {
    chooses: "boundary", hint: () => "Drag a boundary. [ and ] set how much of it follows.", sketch: sketchLine, grabs: true,
    edit: (stroke) => stroke.points.length > 1 && { kind: "line", boundary: stroke.boundary, points: pulledPoints(stroke) },
  },
  p: brush(({ lesion }) => lesion + 1, (between) => `Paints ${between}. [ and ] set the size.`),
  e: brush(() => 0, () => "Erases every class. [ and ] set the size."),
  u: {
    chooses: "boundary", hint: () => "Drag across the columns to leave out. With Shift, bring them back.",
    edit({ points, shiftKey }) {
      const [start, last] = [points[0], points.at(-1)].map(([ascan]) => Math.round(ascan)).sort((a, b) => a - b);
      return last >= 0 && { kind: "ungradable", start: Math.max(start, 0), stop: last + 1, marked: !shiftKey };
    },
    sketch(overlay, { start, stop, marked }, { scan }) {
      overlay.fill(new Path2D(`M${start - 0.5} -0.5H${stop - 0.5}v${scan.height}H${start - 0.5}z`), marked ? UNGRADABLE_COLOUR : "#fff", 0.3);
    },
  },
  f: {
    chooses: "boundary", hint: () => "Click the fovea. The grid follows when you save.",
    edit: ({ points }, { scan }) => ({ kind: "fovea", ascan: clamp(Math.round(points.at(-1)[0]), 0, scan.width - 1) }),
    sketch: (overlay, { ascan }) => overlay.ascan(ascan),
  },
};

/** The grader's tool and its settings, which stay from scan to scan. */
class Hand {
  tool = "v";
  size = 12;
  boundary = Infinity;
  lesion = 0;
  #stroke = null;
  #unanswered = new Set();

  constructor(changed) {
    this.changed = changed;
  }

  get drawing() {
    return this.#stroke !== null;
  }

  /** Let strokes on a viewer become edits of a draft. `regions` confine each lesion. */
  attach(viewer, draft, regions) {
    Object.assign(this, { viewer, regions });
    const { screen, scan } = viewer;
    this.boundary = clamp(this.boundary, 0, scan.boundaries.length - 1);
    this.lesion = clamp(this.lesion, 0, scan.lesions.length - 1);
    viewer.decorate = (overlay) => this.#sketch(overlay);
    screen.addEventListener("pointerdown", (event) => this.#begin(event), { capture: true });
    screen.addEventListener("pointermove", (event) => {
      this.#stroke?.points.push(this.#pointOf(event));
      if (TOOLS[this.tool].edit) viewer.sketch();
    });
    screen.addEventListener("pointerleave", () => viewer.sketch());
    screen.addEventListener("pointercancel", () => this.cancel());
    screen.addEventListener("pointerup", async () => {
      const stroke = this.#stroke, edit = stroke?.tool.edit(stroke, viewer);
      this.#stroke = null;
      if (!edit) return;
      this.#unanswered.add(stroke);
      await draft.add({ ...edit, bscan: stroke.bscan });
      this.#unanswered.delete(stroke);
      this.viewer.sketch();
    });
  }

  cancel() {
    this.#stroke = null;
    this.viewer.sketch();
  }

  resize(steps) {
    this.size = clamp(this.size * SIZE_STEP ** steps, ...SIZE_RANGE_PX);
  }

  /** Choose a "boundary" or a "lesion", and a tool that can use it. */
  choose(kind, index) {
    const { boundaries, lesions } = this.viewer.scan;
    if (!(kind === "boundary" ? boundaries : lesions)[index]) return;
    this[kind] = index;
    this.tool = kind === "lesion" ? "p" : this.tool === "g" ? "g" : "d";
  }

  get hint() {
    const { boundaries, lesions } = this.viewer.scan, region = this.regions[this.lesion];
    const between = region ? ` between ${region.map((at) => boundaries[at][0]).join(" and ")}` : "";
    return TOOLS[this.tool].hint(`${lesions[this.lesion]?.[0]}${between}`);
  }

  #pointOf(event) {
    return this.viewer.positionOf(event).map((value) => Math.round(100 * value) / 100);
  }

  #begin(event) {
    const tool = TOOLS[this.tool], { index, matrix, bscan: { rows }, scan } = this.viewer;
    if (!tool.edit || event.button || !this.viewer.ready) return;
    event.preventDefault();
    document.activeElement.blur();
    const point = this.#pointOf(event), ascan = clamp(Math.round(point[0]), 0, scan.width - 1);
    const distances = rows.map((line) => Math.abs(line[ascan] - point[1]) * matrix.d);
    // Where boundaries lie together, the chosen one is meant.
    if (tool.grabs && distances[this.boundary] > Math.min(...distances) + GRAB_PX / 2) {
      this.boundary = distances.indexOf(Math.min(...distances));
    }
    if (tool.grabs && distances[this.boundary] > 3 * GRAB_PX) return;
    const { boundary, lesion, size } = this, region = this.regions[lesion];
    this.#stroke = { tool, bscan: index, points: [point], shiftKey: event.shiftKey, rows, matrix, boundary, lesion, region, size };
    this.changed();
  }

  #sketch(overlay) {
    const { viewer, size } = this, tool = TOOLS[this.tool];
    if (tool.sketch === sketchLine && viewer.stack.shown.boundaries) {
      overlay.stroke(linePath(viewer.bscan.rows[this.boundary]), viewer.scan.boundaries[this.boundary][1], 2.4);
    }
    for (const stroke of [...this.#unanswered, this.#stroke].filter((one) => one?.bscan === viewer.index)) {
      const edit = stroke.tool.edit(stroke, viewer);
      if (edit) stroke.tool.sketch(overlay, edit, viewer, stroke);
    }
    if (!viewer.pointed) return;
    const { x, y } = new DOMPoint(...viewer.pointed).matrixTransform(overlay.matrix), reach = STRETCH_PER_SIZE * size;
    if (tool.round) overlay.sign(`M${x - size} ${y}a${size} ${size} 0 0 0 ${2 * size} 0a${size} ${size} 0 0 0 ${-2 * size} 0`);
    if (tool.grabs) overlay.sign(`M${x - reach} ${y - 5}v10m${2 * reach} 0v-10`);
  }
}
