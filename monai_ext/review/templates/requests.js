const find = (id) => document.getElementById(id);
const STALE = 409;

/** Ask the server, about `scan` if one is given. It throws an error that can be shown as it is. */
async function ask(route, scan, content) {
  const query = scan === undefined ? "" : `?${new URLSearchParams({ scan })}`;
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  const response = await fetch(route + query, content ? post : {}).catch(() => {
    throw new Error("The server does not answer. Start retinaseg review again; this page keeps your edits");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: "The server failed; its terminal says why" }));
  throw Object.assign(new Error(detail), { status: response.status });
}

/** Show a sentence or an error in the status line. */
function tell(news) {
  const stale = news.status === STALE;
  find("message").textContent = news instanceof Error ? `${news.message}.${stale ? " Nothing of yours is saved." : ""}` : news;
  find("status").classList.toggle("problem", news instanceof Error);
  find("catch-up").hidden = !stale;
}
