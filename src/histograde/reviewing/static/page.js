// What every screen needs: keys, forms that keep their text when saving fails, and the note that follows a save.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

const TOAST_MS = 4000;
const bindings = new Map();

/** Bind actions to keys, named in lower case. They rest while the user is typing or a dialog is open. */
export function onKeys(actions) {
  for (const [key, action] of Object.entries(actions)) bindings.set(key, action);
}

export function follow(link) {
  if (link?.href) link.click();
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Post a form. Gives the server's answer, or shows in the form why there is none. */
export async function send(form) {
  const error = form.querySelector(".error");
  error.textContent = "";
  try {
    const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (response.ok) return await response.json();
    error.textContent = await response.text();
  } catch {
    error.textContent = "histograde did not answer, so this may not be saved. Start it again, then try once more.";
  }
  error.scrollIntoView({ block: "nearest" });
  return null;
}

/** Go to `address`, and say `text` there. `back` leads to what was saved. */
export function leave(address, text, back) {
  if (text) sessionStorage.setItem("toast", JSON.stringify({ text, back }));
  if (address) location.assign(address);
  else location.reload();
}

function showToast() {
  const stored = JSON.parse(sessionStorage.getItem("toast"));
  if (!stored) return;
  sessionStorage.removeItem("toast");
  const toast = $("#toast");
  const link = toast.querySelector("a");
  toast.querySelector("span").textContent = stored.text;
  if (stored.back) Object.assign(link, { href: stored.back, hidden: false });
  toast.hidden = false;
  onKeys({ u: () => follow(link) });
  setTimeout(() => (toast.hidden = true), TOAST_MS);
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=radio], [type=checkbox], [type=range])");
  if (isTyping && event.key === "Escape") event.target.blur();
  // On many keyboards a bracket takes AltGr, which is reported as Ctrl and Alt.
  const isBrowsers = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
  if (isTyping || isBrowsers || event.defaultPrevented || $("dialog[open]")) return;
  const action = bindings.get(event.key.toLowerCase());
  if (action && action(event) !== false) event.preventDefault();
});

for (const form of $$("form[data-send]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    const button = form.querySelector("button");
    button.disabled = true;
    const answer = await send(form);
    if (answer) leave(null, answer.message);
    else button.disabled = false;
  });
}

for (const time of $$("time")) {
  time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

// A picture that cannot be had leaves a gap, not the browser's broken icon.
const hide = (image) => (image.style.visibility = "hidden");
document.addEventListener("error", (event) => event.target.matches?.(".thumbnail") && hide(event.target), true);
$$(".thumbnail")
  .filter((image) => image.complete && !image.naturalWidth)
  .forEach(hide);

// A page that the Back button restores would show the readings as they were.
addEventListener("pageshow", (event) => event.persisted && location.reload());
showToast();
