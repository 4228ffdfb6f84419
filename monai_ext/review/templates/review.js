const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const ALIASES = { "ctrl+z": "z", "ctrl+y": "y", "ctrl+s": "s", pagedown: "j", pageup: "k" };
// The next scan is read once this one has had the machine to itself for a moment.
const PREPARE_AFTER_MS = 700;

/** The page: one scan at a time, and the keys and buttons that act on it. */
class Review {
  main = find("scan");
  hand = new Hand(() => this.#refresh());
  name = null;
  draft = null;
  stack = null;
  #closing = new AbortController();

  async start() {
    find("author").value = localStorage.author ?? "";
    find("author").addEventListener("input", ({ target }) => (localStorage.author = target.value));
    addEventListener("keydown", (event) => this.#onKey(event));
    addEventListener("beforeunload", (event) => this.draft?.edits.length && event.preventDefault());
    this.main.addEventListener("click", ({ target }) => this.#onButton(target.closest("button")));
    find("catch-up").addEventListener("click", () => this.#busy(() => this.#load(this.name)));
    await this.#busy(async () => {
      this.list = new Worklist(await (await ask("worklist")).json(), (name) => this.#open(name));
      const wanted = new URLSearchParams(location.hash.slice(1)).get("scan");
      await this.#load(this.list.has(wanted) ? wanted : this.list.beside(null, 1));
    });
  }

  /** Run one task at a time, during which no key or stroke counts. */
  async #busy(task) {
    if (this.main.ariaBusy === "true") return;
    this.main.ariaBusy = true;
    try {
      await task();
    } catch (error) {
      tell(error);
    }
    this.main.ariaBusy = false;
  }

  #mayDiscard() {
    const count = this.draft?.edits.length;
    return !count || confirm(`Discard ${counted(count, "unsaved edit")} to ${this.name}?`);
  }

  #open(name) {
    if (name !== undefined && name !== this.name && this.#mayDiscard()) this.#busy(() => this.#load(name));
  }

  /** Show a scan's latest version. If it is the scan shown, its view and unsaved edits stay. */
  async #load(name) {
    const before = this.stack, again = name === this.name && before;
    const fetched = ask("scan", name).then((response) => response.text());
    if (again) await fetched;
    this.#closing.abort();
    this.list.select(name);
    history.replaceState(null, "", `#${new URLSearchParams({ scan: name })}`);
    Object.assign(this, { name, stack: null, draft: again ? this.draft : new Draft(name, () => this.#refresh()) });
    // The server has escaped every name in this. Its failure must not leave another scan in view.
    this.main.innerHTML = await fetched.finally(() => this.main.replaceChildren());
    tell("");

    const section = this.main.querySelector(".stack"), { signal } = (this.#closing = new AbortController());
    const stack = new Stack(section, { signal, fillsPage: true }), [viewer] = stack.viewers;
    if (before) stack.resume(before, again);
    this.main.querySelectorAll(".choice").forEach(linkChoice);
    const regions = [...section.querySelectorAll("[data-region]")].map(({ dataset }) => JSON.parse(dataset.region));
    this.hand.attach(viewer, this.draft, regions);
    if (!this.#button(this.hand.tool)) this.hand.tool = "v";
    this.list.setReview(name, this.main.querySelector(".chip").textContent);
    this.stack = stack;
    viewer.sketch();
    await this.draft.attach(viewer, section.dataset.revision);
    await viewer.untilReady();
    const next = this.list.beside(name, 1);
    // If it cannot be read, the grader is told on opening it.
    setTimeout(() => next === undefined || signal.aborted || ask("prepare", next).catch(() => {}), PREPARE_AFTER_MS);
  }

  /** `store` saves a version and returns its review state. Then `next` is opened. */
  #commit(store, next = this.name) {
    this.#busy(async () => {
      const { name } = this;
      tell("Saving…");
      const review = await store(find("author").value), news = `Saved ${name} as ${review}.`;
      this.list.setReview(name, review);
      await this.#load(next);
      tell(news);
      ask("tables").then(() => find("message").textContent === news && tell(`${news} The tables are up to date.`), tell);
    });
  }

  #save(verdict) {
    this.#commit((author) => this.draft.save(verdict, author), verdict ? this.list.beside(this.name, 1) : this.name);
  }

  #restore(version) {
    if (!this.#mayDiscard()) return;
    this.#commit(async (author) => {
      const response = await ask("restore", this.name, { revision: this.draft.revision, version, author });
      this.draft = new Draft(this.name, () => this.#refresh());
      return (await response.json()).review;
    });
  }

  #button(key) {
    return this.main.querySelector(`[data-press="${key}"]`);
  }

  #onKey(event) {
    if (["Enter", "Escape"].includes(event.key) && event.target.matches?.("nav input")) return event.target.blur();
    const typed = keyOf(event), key = typed === "ctrl+z" && event.shiftKey ? "y" : ALIASES[typed] ?? typed;
    const action = this.#actions()[key];
    if (!action) return;
    event.preventDefault();
    // A key that is held down must not pass a verdict on scan after scan.
    if (!(event.repeat && "ars".includes(key))) this.#act(action);
  }

  #onButton(button) {
    const { press, version } = button?.dataset ?? {}, palette = button?.closest("[data-chooses]");
    if (press) this.#act(this.#actions()[press]);
    if (version) this.#restore(Number(version));
    if (palette) this.#act(() => this.hand.choose(palette.dataset.chooses, [...palette.children].indexOf(button)));
  }

  #act(action) {
    if (this.main.ariaBusy === "true") return;
    action();
    this.#refresh();
    this.stack?.active.sketch();
  }

  #actions() {
    const { hand, draft, list, name } = this;
    const always = {
      j: () => this.#open(list.beside(name, 1)),
      k: () => this.#open(list.beside(name, -1)),
      "?": () => find("keys").togglePopover(),
    };
    if (!this.stack) return always;
    if (hand.drawing) return { escape: () => hand.cancel() };
    const kind = TOOLS[hand.tool].chooses, carry = draft.carryOf(hand.boundary);
    const tools = Object.keys(TOOLS).filter((key) => this.#button(key));
    return {
      ...always,
      ...Object.fromEntries(tools.map((key) => [key, () => (hand.tool = key)])),
      ...Object.fromEntries([..."1234567890"].map((key, index) => [key, () => hand.choose(kind, index)])),
      ",": () => hand.choose(kind, hand[kind] - 1),
      ".": () => hand.choose(kind, hand[kind] + 1),
      "[": () => hand.resize(-1),
      "]": () => hand.resize(1),
      c: () => (carry ? draft.add(carry) : tell("To carry a boundary, first correct it in two B-scans with others between.")),
      z: () => draft.undo(),
      y: () => draft.redo(),
      s: () => draft.edits.length && this.#save(null),
      a: () => this.#save("accept"),
      r: () => this.#save("reject"),
    };
  }

  /** Make the buttons and notes say what the hand and the draft hold. */
  #refresh() {
    if (!this.stack) return;
    const { hand, draft, main } = this, carry = draft.carryOf(hand.boundary), unsaved = draft.edits.length;
    for (const key of Object.keys(TOOLS)) this.#button(key)?.setAttribute("aria-pressed", key === hand.tool);
    for (const [key, usable] of Object.entries({ c: carry, z: unsaved, y: draft.undone.length, s: unsaved })) {
      this.#button(key)?.toggleAttribute("disabled", !usable);
    }
    this.#button("c")?.firstChild.replaceWith(carry ? `Carry ${carry.first} to ${carry.last} ` : "Carry ");
    for (const palette of main.querySelectorAll("[data-chooses]")) {
      const kind = palette.dataset.chooses;
      palette.classList.toggle("idle", kind !== TOOLS[hand.tool].chooses);
      palette.querySelectorAll("button").forEach((button, index) => (button.ariaPressed = index === hand[kind]));
    }
    const seen = new Set([...JSON.parse(this.stack.section.dataset.checked), ...draft.seen]).size;
    find("hint").textContent = hand.hint;
    find("state").textContent = `${seen} of ${counted(draft.viewer.count, "B-scan")} seen${unsaved ? ` · ${counted(unsaved, "unsaved edit")}` : ""}`;
    main.classList.toggle("outdated", unsaved > 0);
  }
}

const review = new Review();
review.start();
