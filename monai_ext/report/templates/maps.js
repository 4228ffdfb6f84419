/** Let a visit's maps and fundus picture show the viewer's place, and a click on a map choose it. */
function linkMaps(viewer) {
  const { figure, scan, stack } = viewer, fundus = document.querySelector(".fundus");
  for (const map of document.querySelectorAll(`.map[data-visit="${figure.dataset.visit}"]`)) {
    const drawing = map.querySelector("svg"), bscans = JSON.parse(map.dataset.bscans);
    const [first, last] = JSON.parse(map.dataset.ascans), step = (last - first) / (scan.width - 1);
    const place = (selector, x) => {
      const sign = map.querySelector(selector), hidden = x === null || viewer.index === null;
      sign.style.visibility = hidden ? "hidden" : "";
      if (!hidden) sign.setAttribute("transform", `translate(${x} ${bscans[viewer.index]})`);
    };
    figure.addEventListener("show", () => {
      place(".position", 0);
      place(".marked", viewer.marked === null ? null : first + step * viewer.marked);
    });
    drawing.addEventListener("click", ({ clientX, clientY }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(drawing.getScreenCTM().inverse());
      const distances = bscans.map((bscan) => Math.abs(bscan - y));
      viewer.marked = clamp(Math.round((x - first) / step), 0, scan.width - 1);
      stack.panTo(viewer, [viewer.marked, viewer.middle[1]]);
      stack.go(viewer, distances.indexOf(Math.min(...distances)));
      const { top, bottom } = viewer.screen.getBoundingClientRect();
      if (bottom < 0 || top > innerHeight) figure.scrollIntoView({ block: "center" });
    });
  }
  const lines = fundus && JSON.parse(fundus.dataset.lines);
  if (lines) figure.addEventListener("show", () => fundus.querySelector(".line").setAttribute("d", `M${lines[viewer.index]}`));
}

/** A menu that shows one of its section's options. */
function linkChoice(choice) {
  const menu = choice.querySelector("select");
  const show = () => choice.querySelectorAll(".option").forEach((option, at) => {
    option.toggleAttribute("hidden", at !== menu.selectedIndex);
  });
  menu.addEventListener("change", show);
  show();
}
