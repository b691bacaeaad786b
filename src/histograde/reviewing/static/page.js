// What every screen needs: keys, forms that keep their text when saving fails, the note after a save, and signing out.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

const TOAST_MS = 4000;
const bindings = new Map();
const { session, root } = document.body.dataset;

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

/** Post a form, and give the server's answer. If there is none, `error` says why, and `onRefusal` gets the response. */
export async function send(form, error = form.querySelector(".error"), onRefusal = null) {
  error.textContent = "";
  try {
    const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (response.ok) return await response.json();
    // A proxy whose server is down answers with a page of its own.
    if (!response.headers.get("Content-Type")?.startsWith("text/plain")) throw new Error(response.statusText);
    error.textContent = await response.text();
    onRefusal?.(response);
  } catch {
    error.textContent = "histograde did not answer, so this may not be saved. Start it again, then try once more.";
  }
  error.scrollIntoView({ block: "nearest" });
  return null;
}

/** Go to `address`, and say `text` there. `back` leads to what was saved. */
export function leave(address, text, back) {
  if (text) sessionStorage.setItem("toast", JSON.stringify({ text, back, session }));
  if (address) location.assign(address);
  else location.reload();
}

/** Empty the page at once, since it may be another person's, and ask the server for `address`. */
function abandonPage(address) {
  document.title = "histograde";
  document.body.replaceChildren();
  if (address) location.replace(address);
  else location.reload();
}

function showToast() {
  const stored = JSON.parse(sessionStorage.getItem("toast"));
  sessionStorage.removeItem("toast");
  if (stored?.session !== session) return;
  const toast = $("#toast");
  const link = toast.querySelector("a");
  toast.querySelector("span").textContent = stored.text;
  if (stored.back) Object.assign(link, { href: stored.back, hidden: false });
  toast.hidden = false;
  onKeys({ u: () => follow(link) });
  setTimeout(() => (toast.hidden = true), TOAST_MS);
}

const FIELDS = "textarea, select, input:not([type=radio], [type=checkbox], [type=range])";
let focusBeforeField = null;
document.addEventListener("focusin", ({ target }) => target.matches(FIELDS) || (focusBeforeField = target));

/** Give the focus back to where it was before a field took it, or else to the viewer or the list. */
function leaveField(field) {
  field.blur();
  // On a slide's page Enter must save, which it would not on a button or a link.
  ($("#viewer") ?? (focusBeforeField?.isConnected ? focusBeforeField : $("[data-row] a")))?.focus();
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches(FIELDS);
  if (isTyping && event.key === "Escape") leaveField(event.target);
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
    if (answer) leave(answer.next, answer.message);
    else button.disabled = false;
  });
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  target.previousElementSibling.select();
  await navigator.clipboard.writeText(target.previousElementSibling.value);
  target.textContent = "Copied";
});

// A browser holds one session of a review. When that changes, its other tabs must stop showing the last one's pages.
const tabs = new BroadcastChannel(`histograde${root}`);
tabs.addEventListener("message", ({ data }) => data !== session && abandonPage());
tabs.postMessage(session);
$("#sign-out").addEventListener("submit", async (event) => {
  event.preventDefault();
  const answer = await send(event.target);
  if (!answer) return;
  tabs.postMessage(null);
  abandonPage(answer.next);
});

for (const time of $$("time")) {
  time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

// A picture that cannot be had leaves a gap, not the browser's broken icon.
const hide = (image) => (image.style.visibility = "hidden");
document.addEventListener("error", (event) => event.target.matches?.(".thumbnail") && hide(event.target), true);
$$(".thumbnail")
  .filter((image) => image.complete && !image.naturalWidth)
  .forEach(hide);

// A page that the Back button restores would show the readings as they were, maybe to someone else.
addEventListener("pageshow", (event) => event.persisted && abandonPage());
showToast();
