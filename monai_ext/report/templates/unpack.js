/** The JSON that a figure carries. */
function dataOf(figure) {
  return JSON.parse(figure.querySelector("script").textContent);
}

/** A typed array from base64. */
function unpack(text, Type) {
  return new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

/** The labels that `embed_runs` packed. */
function unpackRuns(text, length) {
  const labels = new Uint8Array(length);
  let start = 0;
  for (const run of unpack(text, Uint32Array)) labels.fill(run & 255, start, (start += run >>> 8));
  return labels;
}
