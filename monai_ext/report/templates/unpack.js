/** The JSON that a figure carries. */
function dataOf(figure) {
  return JSON.parse(figure.querySelector("script").textContent);
}

/** A typed array from base64. */
function unpack(text, Type) {
  return new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}
