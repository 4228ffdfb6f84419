const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// The B-scans on either side of the one shown that are loaded ahead.
const LOOK_AHEAD = 3;

/** One scan's B-scans, in a figure that sends "show" at each step. Its `stack` sets the view. */
class Viewer {
  index = null;
  /** The point under the pointer, and the A-scan that was clicked on a map. */
  pointed = null;
  marked = null;
  /** A page that draws more sets this to a function of an `Overlay`. */
  decorate = null;
  #pictures = [];
  #unpacked = {};

  constructor(figure, stack) {
    Object.assign(this, { figure, stack, scan: dataOf(figure), matches: JSON.parse(figure.dataset.matches) });
    this.screen = this.part(".screen");
    this.slider = this.part(".slider input");
    this.count = this.scan.bscans.length;
    this.toScale = Boolean(this.scan.axialUm && this.scan.lateralUm);
    this.screen.addEventListener("pointermove", (event) => this.#point(this.positionOf(event).map(Math.round)));
    this.screen.addEventListener("pointerleave", () => this.#point(null));
  }

  part(selector) {
    return this.figure.querySelector(selector);
  }

  /** The labels of the B-scan shown. */
  get bscan() {
    const packed = this.scan.bscans[this.index];
    if (this.#unpacked.packed !== packed) this.#unpacked = { packed, ...unpackBscan(packed, this.scan) };
    return this.#unpacked;
  }

  /** Whether the B-scan's picture has arrived. */
  get ready() {
    return Boolean(this.#pictures[this.index]?.complete);
  }

  async untilReady() {
    while (!this.ready) await new Promise((resolve) => setTimeout(resolve, 10));
  }

  get size() {
    return [this.screen.clientWidth, this.screen.clientHeight];
  }

  /** The magnification at which a whole B-scan just fits. */
  get fit() {
    const { width, height, pixel } = this.scan, [across, down] = this.size;
    return Math.min(across / (width * pixel[0]), down / (height * pixel[1]));
  }

  /** The greatest magnification that shows all of the retina. */
  get retinaFit() {
    const { width, reachRows, pixel } = this.scan, [across, down] = this.size;
    return Math.max(Math.min(across / (width * pixel[0]), down / (2 * reachRows * pixel[1])), this.fit);
  }

  /** The position in the middle of the screen: as near to the stack's as leaves no margin. */
  get middle() {
    const { width, height, pixel, anchor } = this.scan, magnification = this.stack.magnificationOf(this);
    return [width, height].map((pixels, axis) => {
      const reach = Math.min(this.size[axis] / (magnification * pixel[axis]), pixels) / 2;
      return clamp(anchor[axis] + this.stack.pan[axis] / pixel[axis], reach - 0.5, pixels - 0.5 - reach);
    });
  }

  /** From the scan's coordinates to the screen's. */
  get matrix() {
    const [a, d] = this.scan.pixel.map((side) => side * this.stack.magnificationOf(this));
    const [width, height] = this.size, [ascan, row] = this.middle;
    return new DOMMatrix([a, 0, 0, d, width / 2 - a * ascan, height / 2 - d * row]);
  }

  positionOf({ clientX, clientY }) {
    const { left, top } = this.screen.getBoundingClientRect();
    const { x, y } = new DOMPoint(clientX - left, clientY - top).matrixTransform(this.matrix.inverse());
    return [x, y];
  }

  /** Show a B-scan, or for null that there is none. */
  show(index) {
    this.index = index;
    this.figure.classList.toggle("unmatched", index === null);
    this.figure.classList.toggle("to-review", this.scan.review.includes(index));
    if (index !== null) {
      this.slider.value = index;
      for (let offset = 0; offset <= LOOK_AHEAD; offset++) [index + offset, index - offset].forEach(this.#load, this);
    }
    this.draw();
    this.figure.dispatchEvent(new Event("show"));
  }

  draw() {
    const { scan, index, matrix, size } = this, picture = this.#pictures[index];
    this.part(".caption").textContent = this.#caption();
    this.#point(this.pointed);
    if (!this.ready) return; // Labels must never lie on another B-scan's picture.
    const grey = this.#cleared(".grey"), overlay = new Overlay(this.#cleared(".overlay"), matrix, size);
    grey.canvas.style.filter = this.stack.filter;
    grey.transform(matrix.a, 0, 0, matrix.d, matrix.e, matrix.f);
    if (picture.naturalWidth) grey.drawImage(picture, -0.5, -0.5, scan.width, scan.height);
    else this.part(".caption").append(" · the picture could not be loaded");
    overlay.labels(scan, this.bscan, this.stack.shown);
    if (scan.fovea?.[1] === index) overlay.fovea(scan.fovea[0]);
    if (this.marked !== null) overlay.ascan(this.marked);
    if (this.toScale) this.part(".scale-label").textContent = `${overlay.scaleBar(scan)} µm`;
    this.sketch();
  }

  /** Draw only what `decorate` adds, which is quick enough for every move of the pointer. */
  sketch() {
    if (this.ready) this.decorate?.(new Overlay(this.#cleared(".sketch"), this.matrix, this.size));
  }

  #caption() {
    const { index, count, scan } = this;
    if (index === null) return "This visit has no B-scan here";
    return [
      count > 1 && `B-scan ${index} (0–${count - 1})`,
      scan.fovea?.[1] === index && "through the fovea",
      scan.review.includes(index) && "doubtful: please review",
      scan.bscans[index].reduction > 1 && `at 1/${scan.bscans[index].reduction} of its resolution`,
    ].filter(Boolean).join(" · ");
  }

  #point(position) {
    const { scan, marked } = this;
    const inside = position?.every((value, axis) => value >= 0 && value < [scan.width, scan.height][axis]);
    const point = inside ? position : marked !== null && [marked, null];
    this.pointed = position;
    this.part(".readout").textContent = point && this.index !== null ? describePoint(scan, this.bscan, point) : "";
  }

  #load(index) {
    const known = this.#pictures[index], failed = known?.complete && !known.naturalWidth;
    if (!this.scan.bscans[index] || (known && !failed)) return;
    const picture = (this.#pictures[index] = new Image());
    picture.onload = picture.onerror = () => index === this.index && this.draw();
    picture.src = this.scan.bscans[index].picture;
  }

  /** A blank canvas with the display's own pixels, on which to draw in the page's. */
  #cleared(selector) {
    const canvas = this.part(selector), context = canvas.getContext("2d");
    [canvas.width, canvas.height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }
}
