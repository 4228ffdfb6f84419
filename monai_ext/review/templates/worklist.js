/** The scans, in an order that stays as it is while the grader works down it. */
class Worklist {
  #buttons = new Map();

  constructor(scans, open) {
    for (const scan of scans) {
      const button = Object.assign(document.createElement("button"), { scan, title: scan.scan });
      button.append(document.createElement("b"), document.createElement("small"));
      button.addEventListener("click", () => open(scan.scan));
      this.#buttons.set(scan.scan, button);
      this.#label(button);
    }
    find("worklist").append(...this.#buttons.values());
    find("search").addEventListener("input", () => this.#filter());
    this.#filter();
  }

  has(name) {
    return this.#buttons.has(name);
  }

  /** The name of the nearest listed scan after this one (`by` 1) or before it (−1), if any. */
  beside(name, by) {
    const buttons = [...this.#buttons.values()], place = buttons.indexOf(this.#buttons.get(name));
    const onward = by > 0 ? buttons.slice(place + 1) : buttons.slice(0, Math.max(place, 0)).reverse();
    return onward.find(({ hidden, scan }) => !hidden && scan.review !== "failed")?.scan.scan;
  }

  select(name) {
    find("worklist").querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.#buttons.get(name).ariaCurrent = true;
    this.#buttons.get(name).scrollIntoView({ block: "nearest" });
  }

  setReview(name, review) {
    this.#buttons.get(name).scan.review = review;
    this.#label(this.#buttons.get(name));
    this.#count();
  }

  #label({ scan, children: [title, details] }) {
    title.textContent = scan.patient ? [scan.patient, scan.visit || scan.scan, scan.eye].filter(Boolean).join(" · ") : scan.scan;
    const chip = Object.assign(document.createElement("span"), { className: `chip ${scan.review}`, textContent: scan.review });
    details.replaceChildren(scan.review === "unreviewed" ? "" : chip, scan.flags.replaceAll(" ", ", ").replaceAll("_", " "));
  }

  #filter() {
    const words = find("search").value.toLowerCase().split(/\s+/);
    for (const button of this.#buttons.values()) {
      const text = Object.values(button.scan).join(" ").toLowerCase();
      button.hidden = !words.every((word) => text.includes(word));
    }
    this.#count();
  }

  #count() {
    const listed = [...this.#buttons.values()].filter(({ hidden, scan }) => !hidden && scan.review !== "failed");
    find("progress").value = `${listed.filter(({ scan }) => scan.review !== "unreviewed").length} of ${listed.length} reviewed`;
  }
}
