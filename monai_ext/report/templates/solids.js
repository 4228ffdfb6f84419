// The 3D view is rasterised here, not by WebGL, which remote desktops and locked-down browsers lack.
const HEIGHT_STRETCH = 2;
// Leaves room for tall lesions on a small scan.
const MIN_REACH_UM = 2000;
// In radians. At zero for both, the view looks into the eye as the maps do. All figures share it.
const pose = { turn: -0.45, tilt: 1.0 };

/** Turn a point so that x is to the right, y down and z towards the viewer. */
function makeRotation() {
  const [ct, st, cp, sp] = [pose.turn, pose.tilt].flatMap((angle) => [Math.cos(angle), Math.sin(angle)]);
  return (x, y, z) => {
    const along = st * x + ct * y;
    return [ct * x - st * y, cp * along - sp * z, sp * along + cp * z];
  };
}

function loadMesh(mesh) {
  const points = Float32Array.from(unpack(mesh.vertices, Int16Array), (um, at) =>
    at % 3 === 2 ? HEIGHT_STRETCH * um : um);
  const faces = unpack(mesh.faces, Uint16Array);
  const normals = new Float32Array(points.length);
  for (let face = 0; face < faces.length; face += 3) {
    const [a, b, c] = [3 * faces[face], 3 * faces[face + 1], 3 * faces[face + 2]];
    for (let axis = 0; axis < 3; axis++) {
      const [u, v] = [(axis + 1) % 3, (axis + 2) % 3];
      const cross = (points[b + u] - points[a + u]) * (points[c + v] - points[a + v])
        - (points[b + v] - points[a + v]) * (points[c + u] - points[a + u]);
      for (const corner of [a, b, c]) normals[corner + axis] += cross;
    }
  }
  const rgb = [1, 3, 5].map((at) => parseInt(mesh.colour.slice(at, at + 2), 16));
  return { points, faces, normals, rgb };
}

/** Paint a mesh's triangles into `image`, where they are nearer than `depths`. */
function paintMesh({ points, faces, normals, rgb }, project, rotate, image, depths) {
  const { width, height, data } = image;
  const [xs, ys, zs, lights] = [0, 1, 2, 3].map(() => new Float32Array(points.length / 3));
  for (let at = 0; at < xs.length; at++) {
    const from = 3 * at;
    [xs[at], ys[at], zs[at]] = project(points[from], points[from + 1], points[from + 2]);
    const [x, y, z] = rotate(normals[from], normals[from + 1], normals[from + 2]);
    lights[at] = 0.4 + 0.7 * Math.abs(-0.35 * x - 0.45 * y + 0.82 * z) / (Math.hypot(x, y, z) || 1);
  }
  for (let face = 0; face < faces.length; face += 3) {
    const a = faces[face], b = faces[face + 1], c = faces[face + 2];
    const bx = xs[b] - xs[a], by = ys[b] - ys[a], cx = xs[c] - xs[a], cy = ys[c] - ys[a];
    const area = bx * cy - cx * by;
    if (!area) continue;
    const left = Math.max(0, Math.ceil(Math.min(xs[a], xs[b], xs[c])));
    const right = Math.min(width - 1, Math.max(xs[a], xs[b], xs[c]));
    const top = Math.max(0, Math.ceil(Math.min(ys[a], ys[b], ys[c])));
    const bottom = Math.min(height - 1, Math.max(ys[a], ys[b], ys[c]));
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const toB = ((x - xs[a]) * cy - cx * (y - ys[a])) / area;
        const toC = (bx * (y - ys[a]) - (x - xs[a]) * by) / area;
        const toA = 1 - toB - toC;
        const depth = toA * zs[a] + toB * zs[b] + toC * zs[c];
        const pixel = y * width + x;
        if (Math.min(toA, toB, toC) < -1e-4 || depth <= depths[pixel]) continue;
        depths[pixel] = depth;
        const light = toA * lights[a] + toB * lights[b] + toC * lights[c];
        for (let channel = 0; channel < 3; channel++) data[4 * pixel + channel] = light * rgb[channel];
        data[4 * pixel + 3] = 255;
      }
    }
  }
}

/** Draw the scanned area, the ETDRS circles and the known sides behind what is on the canvas. */
function drawFloor(context, { box, rings, compass }, project, reach) {
  const outline = (corners) => {
    context.beginPath();
    for (const [x, y] of corners) context.lineTo(...project(x, y, 0).slice(0, 2));
    context.closePath();
    context.stroke();
  };
  Object.assign(context, {
    globalCompositeOperation: "destination-over", strokeStyle: "#8792a0", fillStyle: "#556170",
    lineWidth: 1.5, font: "600 24px sans-serif", textAlign: "center", textBaseline: "middle",
  });
  for (const [initial, [x, y]] of Object.entries(compass)) {
    context.fillText(initial, ...project(1.17 * reach * x, 1.17 * reach * y, 0).slice(0, 2));
  }
  const circle = Array.from({ length: 90 }, (_, at) => (at * Math.PI) / 45);
  for (const radius of rings) outline(circle.map((angle) => [radius * Math.cos(angle), radius * Math.sin(angle)]));
  const [left, top, width, height] = box;
  outline([[left, top], [left + width, top], [left + width, top + height], [left, top + height]]);
  context.fillStyle = "#eef1f5";
  context.fill();
}

/** Returns a function that draws the figure in the current pose. */
function makeSolid(figure) {
  const data = dataOf(figure);
  const meshes = data.meshes.map(loadMesh);
  const context = figure.querySelector("canvas").getContext("2d");
  const { width, height } = context.canvas;
  const reach = +figure.dataset.reach;
  const scale = width / (2.6 * Math.max(reach, MIN_REACH_UM));
  return () => {
    const rotate = makeRotation();
    const project = (...point) => {
      const [x, y, z] = rotate(...point);
      return [width / 2 + scale * x, height / 2 + scale * y, z];
    };
    const image = context.createImageData(width, height);
    const depths = new Float32Array(width * height).fill(-Infinity);
    for (const mesh of meshes) paintMesh(mesh, project, rotate, image, depths);
    context.putImageData(image, 0, 0);
    drawFloor(context, data, project, reach);
  };
}

const solids = [...document.querySelectorAll(".solid")].map(makeSolid);
function turnSolids(right, down) {
  pose.turn -= right;
  pose.tilt = Math.min(Math.PI, Math.max(0, pose.tilt - down));
  for (const draw of solids) draw();
}
for (const canvas of document.querySelectorAll(".solid canvas")) {
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) turnSolids(event.movementX / 100, event.movementY / 100);
  });
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step || !event.shiftKey) return;
    event.preventDefault();
    turnSolids(step[0] / 6, step[1] / 6);
  });
}
turnSolids(0, 0);
