// A B-scan counts as seen once it has stood on the screen for this long.
const SEEN_MS = 1000;

const between = (first, last) => Array.from({ length: last - first - 1 }, (_, at) => first + 1 + at);
const bscansOf = (edit) => (edit.kind === "carry" ? between(edit.first, edit.last) : [edit.bscan]);

/** One scan's unsaved edits. The server applies them, so the rules of anatomy are not repeated here. */
class Draft {
  edits = [];
  undone = [];
  /** The edits that were saved since the scan was opened, between which one can still carry. */
  saved = [];
  seen = new Set();
  #outdated = new Set();
  #previews = Promise.resolve();

  /** `changed` is called whenever there is something new to say about the draft. */
  constructor(name, changed) {
    Object.assign(this, { name, changed });
  }

  /** Show the edits on a newly opened version. */
  attach(viewer, revision) {
    Object.assign(this, { viewer, revision, savedFovea: viewer.scan.fovea });
    let timer;
    const watch = () => {
      clearTimeout(timer);
      const { index } = viewer;
      timer = setTimeout(() => viewer.figure.isConnected && (this.seen.add(index), this.changed()), SEEN_MS);
      this.changed();
    };
    viewer.figure.addEventListener("show", watch);
    watch();
    return this.#preview(this.edits);
  }

  add(edit) {
    this.edits.push(edit);
    this.undone = [];
    if (edit.kind === "carry") for (const index of bscansOf(edit)) this.seen.delete(index);
    return this.#preview([edit]);
  }

  undo() {
    this.#transfer(this.edits, this.undone);
  }

  redo() {
    this.#transfer(this.undone, this.edits);
  }

  /** The carry that is on offer: across the B-scan shown, or from it to a corrected neighbour. */
  carryOf(boundary) {
    const lines = [...this.saved, ...this.edits].filter((edit) => edit.kind === "line" && edit.boundary === boundary);
    const corrected = lines.map((line) => line.bscan), { index, scan } = this.viewer;
    let first = Math.max(...corrected.filter((bscan) => bscan < index));
    let last = Math.min(...corrected.filter((bscan) => bscan > index));
    if (corrected.includes(index)) {
      [first, last] = corrected.lastIndexOf(first) > corrected.lastIndexOf(last) ? [first, index] : [index, last];
    }
    if (!Number.isFinite(last - first) || last - first < 2) return null;
    const ascans = lines.filter(({ bscan }) => bscan === first || bscan === last)
      .flatMap(({ points }) => points.map(([ascan]) => clamp(Math.round(ascan), 0, scan.width - 1)))
      .sort((a, b) => a - b);
    return { kind: "carry", boundary, first, last, start: ascans[0], stop: ascans.at(-1) + 1 };
  }

  /** Returns the scan's new review state. */
  async save(verdict, author) {
    await this.#previews;
    const { revision, edits } = this, seen_bscans = [...this.seen, this.viewer.index];
    const response = await ask("save", this.name, { revision, edits, verdict, seen_bscans, author });
    this.saved.push(...this.edits.splice(0));
    this.undone = [];
    return (await response.json()).review;
  }

  #transfer(from, to) {
    const edit = from.pop();
    if (!edit) return;
    to.push(edit);
    if (edit.kind !== "carry") this.viewer.stack.go(this.viewer, edit.bscan);
    this.#preview([edit]);
  }

  /** Fetch the B-scans that `edits` concern. One request runs at a time, so the latest wins. */
  #preview(edits) {
    const { viewer, viewer: { scan } } = this, fovea = this.edits.findLast((edit) => edit.kind === "fovea");
    scan.fovea = fovea ? [fovea.ascan, fovea.bscan] : this.savedFovea;
    for (const index of edits.flatMap(bscansOf)) this.#outdated.add(index);
    this.changed();
    return (this.#previews = this.#previews.then(async () => {
      const bscans = [...this.#outdated];
      if (!bscans.length) return;
      this.#outdated.clear();
      try {
        const response = await ask("preview", this.name, { revision: this.revision, edits: this.edits, bscans });
        const before = JSON.stringify(bscans.map((index) => scan.bscans[index]));
        for (const [index, labels] of Object.entries(await response.json())) {
          scan.bscans[index] = { ...scan.bscans[index], ...labels };
        }
        const missed = edits[0]?.kind === "paint" && before === JSON.stringify(bscans.map((index) => scan.bscans[index]));
        tell(missed ? "That stroke changes nothing. A lesion can be painted only between its own boundaries." : "");
      } catch (error) {
        for (const index of bscans) this.#outdated.add(index);
        tell(error);
      }
      viewer.draw();
    }));
  }
}
