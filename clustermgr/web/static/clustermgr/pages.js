// Comforts only: every page reads, and every form works, without this file.

const root = document.documentElement;

function remember(name, value) {
  document.cookie = `${name}=${value}; path=/; max-age=31536000; samesite=lax`;
}

// A refresh waits while the tab is hidden or some text is selected.
function refresh() {
  const live = document.getElementById("live");
  if (live && !document.hidden && getSelection().isCollapsed) htmx.trigger(live, "refresh");
}

// The server writes the times, so it has to know the reader's zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
remember("clustermgr_zone", zone);
document.addEventListener("htmx:load", () => root.dataset.zone === zone || refresh(), { once: true });

setInterval(() => document.querySelector("#live[data-changing]") && refresh(), 3000);
document.addEventListener("visibilitychange", refresh);

// A refresh changes the page in place, and leaves alone whatever the reader has set.
Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed: (old) => !(old instanceof Element && old.hasAttribute("data-keep")),
  beforeAttributeUpdated: (name) => !["checked", "open"].includes(name),
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  const banner = document.getElementById("stale");
  if (banner) banner.hidden = Boolean(detail.successful);
});

// Output that is followed stays scrolled to its end, until the reader scrolls up.
function follow() {
  const output = document.querySelector(".output");
  if (!output || !document.getElementById("follow").checked) return;
  while (output.textContent.length > 500_000) output.firstChild.remove();
  output.scrollTop = output.scrollHeight;
  output.dataset.top = output.scrollTop;
}
document.addEventListener("htmx:load", follow);
document.addEventListener("htmx:afterSettle", follow);
document.addEventListener(
  "scroll",
  ({ target }) => {
    if (!target.matches?.(".output")) return;
    if (target.scrollTop < Number(target.dataset.top)) document.getElementById("follow").checked = false;
  },
  true,
);

document.addEventListener("change", ({ target }) => {
  if (target.id === "follow") follow();
  if (target.matches("[data-tick-all]")) {
    for (const box of target.closest("table").querySelectorAll("tbody [type=checkbox]")) {
      box.checked = target.checked;
    }
  }
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    remember("clustermgr_theme", root.dataset.theme);
  }
  // Few readers need the terminal's large script.
  const door = target.closest("[data-tunnel]")?.dataset;
  if (door) import(door.script).then(({ open }) => open(door));
});

// Sorting, paging and switching load a page that looks the same, so the reader stays where they were.
document.addEventListener("click", (event) => {
  const link = event.target.closest(":is(thead, .pager, .tabs, .switch) a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const address = link.pathname + link.search; // its anchor is for readers without scripts
  sessionStorage.place = JSON.stringify({ address, top: scrollY });
  location.assign(address);
});
const place = JSON.parse(sessionStorage.place ?? "{}");
delete sessionStorage.place;
if (place.address === location.pathname + location.search) scrollTo(0, place.top);

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (search && event.key === "/" && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

// On a phone the menu is one row, which scrolls.
const current = document.querySelector(".side [aria-current]");
current?.closest("ul").scrollTo(current.offsetLeft - innerWidth / 3, 0);
