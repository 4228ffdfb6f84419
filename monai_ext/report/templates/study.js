// The list of scans, and what it shares with the list of eyes: filters, and showing more on demand.
const study = JSON.parse(document.getElementById("study").textContent);
const find = (id) => document.getElementById(id);
const collator = new Intl.Collator(undefined, { numeric: true });
const BATCH = { scans: 100, eyes: 20 };
const view = { tab: "scans", column: null, sign: 1, items: [], shown: 0 };

// Children that are strings become text, so that no name is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const codeOf = (flag) => flag.slice(0, flag.indexOf(":"));
const inWords = (code) => code.replaceAll("_", " ");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fileOf = (name, file) => `./${encodeURIComponent(name.toWellFormed())}/${file}`;
const reportOf = (scan) => scan.report && fileOf(scan.scan, "report.html");
const chip = (code) =>
  html("span", { class: `chip ${study.quietFlags.includes(code) ? "quiet" : code}` }, inWords(code));

function picture(scan) {
  const source = `${fileOf(scan.scan, "thumbnail.jpg")}?${scan.thumbnail}`;
  const image = scan.thumbnail ? html("img", { loading: "lazy", alt: "B-scan", src: source }) : html("i");
  return html("a", { href: reportOf(scan), tabindex: "-1" }, image);
}

function flagList(scan) {
  const sentences = scan.flags.map((flag) => html("p", {}, flag.slice(flag.indexOf(":") + 1)));
  const summary = html("summary", { title: scan.flags.join("\n") }, scan.codes.map(chip));
  return scan.flags.length > 0 && html("details", { open: scan.status === "failed" && "open" }, summary, sentences);
}

// Each has the cell's class, what it shows, and what it sorts by. Numbers sort the greatest first.
function columnsOf(scans) {
  const text = (title, key, kind, cell = (scan) => scan[key]) =>
    scans.some((scan) => scan[key]) && { title, kind, cell, key: (scan) => scan[key] || null };
  const measure = ({ title, unit }, index) =>
    scans.some((scan) => scan.values[index] !== null) && {
      title, unit, kind: "number", sign: -1,
      cell: (scan) => [scan.texts[index], html("small", { title: "since baseline" }, scan.changes[index])],
      key: (scan) => scan.values[index],
    };
  return [
    { title: "", kind: "picture", cell: picture },
    text("Scan", "scan", "name", (scan) => html("a", { href: reportOf(scan), title: scan.source }, scan.scan)),
    text("Patient", "patient", "name", (scan) =>
      html("a", { href: scan.patient && `#eyes/${encodeURIComponent(scan.patient)}` }, scan.patient)),
    text("Visit", "visit", "short"),
    text("Date", "date", "short"),
    text("Eye", "eye", ""),
    ...study.measures.map(measure),
    { title: "Doubt and flags", kind: "flags", cell: flagList, key: (scan) => scan.rank },
    text("Review", "review", "", (scan) => scan.review && chip(scan.review)),
  ].filter(Boolean);
}

const rowOf = (scan, columns) =>
  html("tr", {}, columns.map((column) => html("td", { class: column.kind }, column.cell(scan))));
const headingOf = (column) => [column.title, column.unit && html("small", {}, column.unit)];

function sortable(column) {
  const button = column.key && html("button", {}, column.title);
  column.heading = html("th", { class: column.kind }, button, column.unit && html("small", {}, column.unit));
  button?.addEventListener("click", () => {
    view.sign = view.column === column ? -view.sign : column.sign ?? 1;
    view.column = column;
    show();
  });
  return column.heading;
}

function inOrder(a, b) {
  const [first, second] = [a, b].map(view.column.key);
  if (first === null || second === null) return (first === null) - (second === null);
  return view.sign * (typeof first === "number" ? first - second : collator.compare(first, second));
}

function wanted() {
  const words = find("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [review, flag, side] = ["review", "flag", "side"].map((id) => find(id).value);
  return (scan) =>
    words.every((word) => scan.words.includes(word)) && (!review || scan.review === review) &&
    (!flag || scan.codes.includes(flag)) && (!side || scan.eye === side);
}

function show() {
  const [tab, patient] = location.hash.slice(1).split("/");
  view.tab = tab === "eyes" && study.eyes.length ? "eyes" : "scans";
  const isEyes = view.tab === "eyes", keep = wanted();
  if (!isEyes) view.items = study.scans.filter(keep).sort(inOrder);
  else if (patient) view.items = study.eyes.filter((eye) => eye.key === decodeURIComponent(patient).toLowerCase());
  else view.items = study.eyes.filter((eye) => eye.scans.some(keep)).sort(EYE_ORDERS[find("eye-order").value]);

  for (const link of find("tabs").children) link.ariaCurrent = link.hash === `#${view.tab}` ? "page" : null;
  const order = view.sign > 0 ? "ascending" : "descending";
  for (const column of view.columns) column.heading.ariaSort = column === view.column ? order : null;
  find("scan-list").hidden = isEyes;
  find("eye-order").hidden = !isEyes;
  find("count").value = `${view.items.length.toLocaleString("en")} of ${counted(study[view.tab].length, view.tab.slice(0, -1))}`;
  find("scan-list").tBodies[0].replaceChildren();
  find("eye-list").replaceChildren();
  view.shown = 0;
  showMore(BATCH[view.tab]);
}

function showMore(count) {
  const next = view.items.slice(view.shown, (view.shown += count));
  if (view.tab === "eyes") find("eye-list").append(...next.map((eye) => cardOf(eye, location.hash.includes("/"))));
  else find("scan-list").tBodies[0].append(...next.map((scan) => rowOf(scan, view.columns)));
  find("more").hidden = view.shown >= view.items.length;
}

function offer(id, values) {
  const counts = new Map();
  for (const value of values.filter(Boolean).sort()) counts.set(value, (counts.get(value) ?? 0) + 1);
  for (const [value, count] of counts) find(id).append(html("option", { value }, `${inWords(value)} (${count})`));
}

function start() {
  const { scans, eyes } = study;
  scans.forEach((scan, rank) => {
    Object.assign(scan, { rank, codes: [...new Set(scan.flags.map(codeOf))] });
    const { patient, visit, date, status, review, codes } = scan;
    scan.words = [scan.scan, patient, visit, date, status, review, ...codes].join(" ").toLowerCase();
  });
  for (const eye of eyes) {
    eye.visits = eye.visits.map((visit) => visit.map((index) => scans[index]));
    Object.assign(eye, { scans: eye.visits.flat(), key: eye.patient.toLowerCase() });
    eye.rank = Math.min(...eye.scans.map((scan) => scan.rank));
  }
  const patients = new Set(eyes.map((eye) => eye.key)).size;
  const withoutNumbers = scans.filter((scan) => scan.status !== "ok").length;
  find("summary").textContent = [
    counted(scans.length, "scan"),
    patients && counted(patients, "patient"),
    `${scans.filter((scan) => scan.review === "unreviewed").length.toLocaleString("en")} not yet reviewed`,
    withoutNumbers && `${withoutNumbers} without numbers`,
  ].filter(Boolean).join(" · ");
  find("tabs").hidden = !eyes.length;
  offer("review", scans.map((scan) => scan.review));
  offer("flag", scans.flatMap((scan) => scan.codes));

  view.columns = columnsOf(scans);
  view.column = view.columns.find((column) => column.kind === "flags");
  find("scan-list").tHead.rows[0].append(...view.columns.map(sortable));
  document.querySelector("nav").addEventListener("input", () => {
    if (location.hash.includes("/")) location.hash = "eyes";
    show();
  });
  const more = () => showMore(BATCH[view.tab]);
  find("more").addEventListener("click", more);
  new IntersectionObserver(([button]) => button.isIntersecting && more(), { rootMargin: "600px" }).observe(find("more"));
  addEventListener("beforeprint", () => showMore(view.items.length));
  addEventListener("hashchange", () => (show(), scrollTo(0, 0)));
  show();
}
