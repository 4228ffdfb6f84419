const ZOOM_STEP = 1.5;
// Zooming ends where an A-scan is this wide.
const MAX_ASCAN_PX = 24;
// A mouse's notch is more than this, and a touchpad's movements add up to it.
const WHEEL_STEP_PX = 40;

/** A key's name in lower case, or null while it is typed into a field. */
function keyOf(event) {
  const typing = event.target.matches?.("input[type=text], input[type=search]");
  return typing || event.altKey ? null : `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.key.toLowerCase()}`;
}

/** The viewers of a page, which share their controls, their magnification and their place. */
class Stack {
  /** At 1, the retina fills the screen. */
  zoom = 1;
  /** How far the view is from each viewer's anchor, in the units of `scan.pixel`. */
  pan = [0, 0];
  #wheeled = 0;

  /** The stack stops listening to the window when `signal` aborts. */
  constructor(section, { signal, fillsPage = false } = {}) {
    Object.assign(this, { section, fillsPage, controls: section.querySelector(".controls") });
    this.viewers = [...section.querySelectorAll(".viewer")].map((figure) => new Viewer(figure, this));
    for (const viewer of this.viewers) this.#listenTo(viewer);
    this.controls.addEventListener("input", () => this.draw());
    this.controls.addEventListener("submit", (event) => event.preventDefault());
    this.controls.addEventListener("click", ({ target }) => this.#actions()[target.dataset.key]?.());
    addEventListener("keydown", (event) => this.#press(event), { signal });
    addEventListener("wheel", (event) => this.#turnWheel(event), { signal, passive: false });
    const resized = new ResizeObserver(() => this.draw());
    for (const { screen } of this.viewers) resized.observe(screen);
    signal?.addEventListener("abort", () => resized.disconnect());
    for (const viewer of this.viewers.toReversed()) this.go(viewer, viewer.scan.first);
  }

  /** Whether each overlay is on. */
  get shown() {
    const settings = new FormData(this.controls);
    return settings.has("bare") ? {} : Object.fromEntries(settings);
  }

  get filter() {
    const { brightness, contrast } = this.controls.elements;
    return `brightness(${2 ** brightness.value}) contrast(${2 ** contrast.value})`;
  }

  /** Visits whose spacing is known have the same, so that their sizes compare. */
  magnificationOf(viewer) {
    const alike = viewer.toScale ? this.viewers.filter((other) => other.toScale) : [viewer];
    return this.zoom * Math.min(...alike.map((other) => other.retinaFit));
  }

  draw() {
    for (const viewer of this.viewers) viewer.draw();
  }

  /** Show one visit's B-scan, and in the visits that are matched to it the same place. */
  go(viewer, index) {
    this.active = viewer;
    index = clamp(index, 0, viewer.count - 1);
    viewer.show(index);
    if (!viewer.matches) return;
    const distances = viewer.matches.map((match) => (match === null ? Infinity : Math.abs(match - index)));
    const least = Math.min(...distances), known = viewer.matches.filter((match) => match !== null);
    const nearest = [...distances.keys()].filter((place) => distances[place] === least);
    const covered = Math.min(...known) <= index && index <= Math.max(...known);
    for (const other of this.viewers.filter((other) => other !== viewer && other.matches)) {
      other.show(covered ? other.matches[nearest[nearest.length >> 1]] : null);
    }
  }

  /** Take over the switches of an earlier stack and, if it showed the same scan, its view. */
  resume(earlier, sameScan) {
    for (const input of this.controls.querySelectorAll("input")) {
      const { checked, value } = earlier.controls.elements[input.name] ?? input;
      // A scan must not open with its labels hidden, or it could be accepted unseen.
      if (sameScan || input.name !== "bare") Object.assign(input, { checked, value });
    }
    if (!sameScan) return this.draw();
    const [{ anchor, pixel }, now] = [earlier.active.scan, this.active.scan];
    this.zoom = earlier.zoom;
    this.pan = earlier.pan.map((pan, axis) => pan + (anchor[axis] - now.anchor[axis]) * pixel[axis]);
    this.section.className = earlier.section.className;
    this.go(this.active, earlier.active.index);
  }

  /** Put a position of one viewer in the middle, as far as its edges allow. */
  panTo(viewer, position) {
    const { anchor, pixel } = viewer.scan;
    const away = (point) => point.map((value, axis) => (value - anchor[axis]) * pixel[axis]);
    this.pan = away(position);
    this.pan = away(viewer.middle);
  }

  /** Zoom, keeping the position `about` where it is on the screen. By default, on the retina. */
  zoomBy(factor, viewer = this.active, about = null) {
    const [before, middle] = [this.zoom, viewer.middle];
    const least = Math.min(...this.viewers.map((one) => one.fit / this.magnificationOf(one)));
    this.zoom *= Math.max(Math.min(factor, MAX_ASCAN_PX / viewer.matrix.a), least);
    if (about) this.panTo(viewer, about.map((value, axis) => value + ((middle[axis] - value) * before) / this.zoom));
    this.draw();
  }

  #step(by) {
    this.go(this.active, Number(this.active.slider.value) + by);
  }

  #actions() {
    const { active, section, controls } = this, { review } = active.scan;
    const step = (by) => () => this.#step(by);
    const zoom = (factor) => () => this.zoomBy(factor, this.active, this.active.pointed);
    return {
      arrowleft: step(-1), arrowright: step(1), arrowup: step(-1), arrowdown: step(1),
      "+": zoom(ZOOM_STEP), "=": zoom(ZOOM_STEP), "-": zoom(1 / ZOOM_STEP),
      w: () => {
        controls.elements.brightness.value = controls.elements.contrast.value = 0;
        Object.assign(this, { zoom: 1, pan: [0, 0] });
        for (const viewer of this.viewers) Object.assign(viewer, { marked: null }).show(viewer.index);
      },
      h: () => controls.elements.bare.click(),
      n: () => review.length && this.go(active, review[(review.indexOf(active.index) + 1) % review.length]),
      m: () => section.classList.toggle("enlarged"),
      escape: () => section.classList.remove("enlarged"),
    };
  }

  #press(event) {
    const key = keyOf(event), action = this.#actions()[key];
    // Up and down still scroll a long page, and work its menus, unless the pointer is on the viewer.
    const scrolls = !this.fillsPage && !this.section.matches(":hover, :focus-within, .enlarged");
    const vertical = key === "arrowup" || key === "arrowdown";
    if (!action || (event.shiftKey && key.startsWith("arrow"))) return;
    if (vertical && (scrolls || event.target.matches?.("select"))) return;
    if (key !== "escape") event.preventDefault();
    action();
  }

  #turnWheel(event) {
    const under = this.viewers.find(({ screen }) => screen.contains(event.target));
    const anywhere = this.fillsPage || this.section.matches(".enlarged");
    const viewer = under ?? (anywhere && !event.target.closest?.(".scrolls") && this.active);
    const zooms = event.ctrlKey || event.metaKey;
    if (!viewer || (zooms ? !under : viewer.count === 1)) return;
    event.preventDefault();
    const pixels = clamp(event.deltaY * (event.deltaMode ? WHEEL_STEP_PX : 1), -WHEEL_STEP_PX, WHEEL_STEP_PX);
    this.active = viewer;
    if (zooms) return this.zoomBy(ZOOM_STEP ** (-pixels / WHEEL_STEP_PX / 2), viewer, viewer.positionOf(event));
    this.#wheeled += pixels;
    if (Math.abs(this.#wheeled) < WHEEL_STEP_PX) return;
    this.#step(Math.sign(this.#wheeled));
    this.#wheeled = 0;
  }

  #listenTo(viewer) {
    const { figure, screen, slider } = viewer;
    let held = null;
    screen.addEventListener("pointerenter", () => (this.active = viewer));
    screen.addEventListener("contextmenu", (event) => event.preventDefault());
    screen.addEventListener("pointerdown", (event) => {
      screen.setPointerCapture(event.pointerId);
      // A page that draws with the pointer has claimed the event by now.
      held = event.defaultPrevented ? null : viewer.positionOf(event);
    });
    screen.addEventListener("lostpointercapture", () => (held = null));
    screen.addEventListener("pointermove", (event) => {
      if (!held) return;
      const now = viewer.positionOf(event);
      this.panTo(viewer, viewer.middle.map((value, axis) => value + held[axis] - now[axis]));
      this.draw();
    });
    slider.addEventListener("input", () => this.go(viewer, Number(slider.value)));
    for (const button of figure.querySelectorAll(".doubtful-bscans button")) {
      button.addEventListener("click", () => this.go(viewer, Number(button.value)));
    }
    linkMaps(viewer);
  }
}
