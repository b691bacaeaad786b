// The screens that list slides or people.

import { $, $$, clamp, follow, onKeys } from "page";

const SEARCH_DELAY_MS = 150;

function moveFocus(step) {
  const rows = $$("[data-row]");
  const current = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[clamp(current + step, 0, rows.length - 1)]?.querySelector("a").focus();
}

/** Show the results as the user types, and leave the cursor where it is. */
function narrowAsTyped(form) {
  let latest, timer, isBehind;
  async function refresh() {
    const address = (latest = new URL(location.href));
    address.hash = "";
    address.searchParams.delete("page");
    for (const [name, value] of new FormData(form)) address.searchParams.set(name, value);
    const response = await fetch(address).catch(() => null);
    if (!response?.ok) return location.assign(address);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (address !== latest) return;
    for (const id of ["views", "start", "results"]) document.getElementById(id)?.replaceWith(fresh.getElementById(id));
    isBehind = false;
    history.replaceState(null, "", address);
  }
  form.addEventListener("input", () => {
    [latest, isBehind] = [null, true];
    clearTimeout(timer);
    timer = setTimeout(refresh, SEARCH_DELAY_MS);
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    clearTimeout(timer);
    await refresh();
    moveFocus(0);
  });
  // Start may be pressed before the list has caught up with the last key.
  document.addEventListener("click", async (event) => {
    if (!isBehind || !event.target.closest("#start a")) return;
    event.preventDefault();
    clearTimeout(timer);
    await refresh();
    follow($("#start a"));
  });
  onKeys({ "/": () => form.elements.search.select() });
}

document.addEventListener("click", ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) follow(target.closest("[data-row]")?.querySelector("a"));
});

onKeys({
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  arrowright: () => follow($("a[rel=next]")),
  arrowleft: () => follow($("a[rel=prev]")),
  enter: (event) => event.target === document.body && !event.repeat && follow($(".heading a.primary")),
});
if ($("#narrow")) narrowAsTyped($("#narrow"));
// Any sooner, and the browser's own jump to the row would take the focus away again.
addEventListener("load", () => document.getElementById(location.hash.slice(1))?.querySelector("a")?.focus());
