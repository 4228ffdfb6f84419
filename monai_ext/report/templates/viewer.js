/** A path over the flagged A-scans of one B-scan, from row `top` down by `height`. */
function columnPath(bits, bscan, width, top, height) {
  const flagged = (column) => {
    const at = bscan * width + column;
    return column < width && bits[at >> 3] & (128 >> (at & 7));
  };
  let path = "";
  for (let column = 0; column < width; column++) {
    const start = column;
    while (flagged(column)) column++;
    if (column > start) path += `M${start} ${top}H${column}v${height}H${start}z`;
  }
  return path;
}

/** A path along the device's own boundaries in one B-scan, broken where it has none. */
function devicePath({ count, columns, stepsPerRow }, rows, bscan) {
  let path = "";
  for (let line = bscan * count; line < (bscan + 1) * count; line++) {
    const steps = rows.subarray(line * columns.length, (line + 1) * columns.length);
    steps.forEach((step, at) => {
      if (step) path += `${steps[at - 1] ? "L" : "M"}${columns[at] + 0.5} ${step / stepsPerRow}`;
    });
  }
  return path;
}

/** Returns a function that shows a B-scan in the figure, or none for null. */
function makeViewer(figure) {
  const data = dataOf(figure);
  const { width, height, pictures, boundaries, fovea, device } = data;
  const part = (selector) => figure.querySelector(selector);
  const excluded = unpack(data.excluded, Uint8Array);
  const doubtful = unpack(data.doubtful, Uint8Array);
  const rows = boundaries && unpack(boundaries.rows, Uint16Array);
  const deviceRows = device && unpack(device.rows, Uint16Array);
  const fundus = document.querySelector(".fundus");
  const maps = document.querySelectorAll(`.map[data-visit="${figure.dataset.visit}"]`);

  function drawBoundaries(bscan) {
    const { colours, columns, stepsPerRow } = boundaries;
    const lines = colours.map((_, boundary) => {
      const start = (bscan * colours.length + boundary) * columns.length;
      return columns.map((column, at) => `${column + 0.5},${rows[start + at] / stepsPerRow}`);
    });
    part(".boundaries").innerHTML = lines
      .map((line, at) => `<polyline stroke="${colours[at]}" points="${line}"/>`)
      .join("");
    part(".layers").innerHTML = lines
      .slice(1)
      .map((line, at) => `<polygon fill="${colours[at]}" points="${lines[at]} ${[...line].reverse()}"/>`)
      .join("");
  }

  return (bscan) => {
    figure.classList.toggle("unmatched", bscan === null);
    for (const map of maps) {
      const arrows = map.querySelector(".position");
      arrows.style.visibility = bscan === null ? "hidden" : "";
      arrows.setAttribute("transform", `translate(0 ${JSON.parse(map.dataset.bscans)[bscan] ?? 0})`);
    }
    if (bscan === null) {
      part("figcaption").textContent = "This visit has no B-scan here";
      return;
    }
    const [grey, lesions] = pictures[bscan];
    part(".grey").setAttribute("href", grey);
    part(".lesions").style.visibility = lesions ? "" : "hidden";
    if (lesions) part(".lesions").setAttribute("href", lesions);
    if (boundaries) drawBoundaries(bscan);
    if (device) part(".device-lines").setAttribute("d", devicePath(device, deviceRows, bscan));
    fundus?.querySelector(".line").setAttribute("d", `M${JSON.parse(fundus.dataset.lines)[bscan]}`);
    part(".excluded").setAttribute("d", columnPath(excluded, bscan, width, 0, height));
    part(".doubtful").setAttribute("d", columnPath(doubtful, bscan, width, 0.97 * height, height));

    const foveal = fovea?.[1] === bscan;
    const marker = foveal && `M${fovea[0] + 0.5} ${height / 30}l${width / 100} ${-height / 30}h${-width / 50}z`;
    part(".fovea").setAttribute("d", marker || "");
    const review = data.review.includes(bscan);
    figure.classList.toggle("to-review", review);
    part("figcaption").textContent = [
      pictures.length > 1 && `B-scan ${bscan} (0–${pictures.length - 1})`,
      foveal && "through the fovea",
      review && "doubtful: please review",
    ].filter(Boolean).join(" · ");
  };
}

// A stack is a slider with the viewers that follow it. Review buttons and maps move the slider.
for (const stack of document.querySelectorAll(".stack")) {
  const slider = stack.querySelector("input[type=range]");
  const moveTo = (position) => {
    slider.value = position;
    slider.dispatchEvent(new Event("input"));
  };
  for (const figure of stack.querySelectorAll(".viewer")) {
    const show = makeViewer(figure);
    const matches = JSON.parse(figure.dataset.matches);
    slider.addEventListener("input", () => show(matches ? matches[slider.value] : +slider.value));

    for (const map of document.querySelectorAll(`.map[data-visit="${figure.dataset.visit}"]`)) {
      const drawing = map.querySelector("svg");
      drawing.addEventListener("click", ({ clientX, clientY }) => {
        const { y } = new DOMPoint(clientX, clientY).matrixTransform(drawing.getScreenCTM().inverse());
        const bscans = JSON.parse(map.dataset.bscans);
        const distances = (matches ?? [...bscans.keys()]).map((bscan) =>
          bscan === null ? Infinity : Math.abs(bscans[bscan] - y));
        moveTo(distances.indexOf(Math.min(...distances)));
      });
    }
  }
  for (const button of stack.querySelectorAll("button")) {
    button.addEventListener("click", () => moveTo(button.value));
  }
  // Not earlier: going back to a page restores its controls without an input event.
  addEventListener("pageshow", () => moveTo(slider.value));
}

for (const choice of document.querySelectorAll(".choice")) {
  const menu = choice.querySelector("select");
  const show = () => choice.querySelectorAll(".option").forEach((option, at) => {
    option.toggleAttribute("hidden", at !== menu.selectedIndex);
  });
  menu.addEventListener("change", show);
  addEventListener("pageshow", show);
}
