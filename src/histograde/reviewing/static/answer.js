// Choosing a grade, writing a note, and saving them.

import { $, leave, onKeys, send } from "page";

// An Enter that was meant for the last slide must not confirm this one unseen.
const LOOK_MS = 400;

/** `shown` settles once there is something to look at. */
export function takeAnswer(form, shown) {
  const save = $("#save");
  if (!save) return;
  const { note, seen } = form.elements;
  const conflict = $("#conflict");
  const { model, verb, name } = form.dataset;
  const content = () => String(new URLSearchParams(new FormData(form)));
  let saved = content();
  let isWaiting = true;
  let lastRow = null;

  const checked = () => form.querySelector("input:checked");
  function update() {
    const grade = checked()?.closest(".choice").dataset.grade;
    const label = checked()?.getAttribute("aria-label");
    const action = !model ? verb : grade === model ? "Confirm" : "Change to";
    save.firstChild.textContent = !label ? "Choose a grade" : grade ? `${action} ${label}` : `Save: ${label}`;
    save.classList.toggle("change", Boolean(model && label && grade !== model));
    save.disabled = isWaiting || !label;
  }

  /** `step` moves on from the score that is chosen in this row, if one is. */
  function choose(row, step) {
    const options = [...row.querySelectorAll("input")];
    const current = options.indexOf(checked());
    options[current < 0 ? 0 : (current + step) % options.length].checked = true;
    lastRow = row;
    // The focus may be on a tile or a link, which would take the Enter that is meant to save.
    $("#viewer").focus();
    update();
  }

  async function submit() {
    if (save.disabled) return;
    const label = checked().getAttribute("aria-label");
    isWaiting = true;
    update();
    conflict.hidden = true;
    const answer = await send(form, $("#saving .error"), ({ headers }) => {
      conflict.dataset.seen = headers.get("X-History-Length") ?? "";
      conflict.hidden = !conflict.dataset.seen;
    });
    if (answer) {
      saved = content();
      leave(answer.next, `${name}: ${label}. Saved. ${answer.remark ?? ""}`, location.href);
    } else {
      isWaiting = false;
      update();
    }
  }

  for (const row of form.querySelectorAll(".choice")) {
    row.addEventListener("click", (event) => {
      if (!event.detail) return; // the keyboard, on a radio button
      // A click must not leave the focus on a radio button, where the arrows that move the slide would change the grade.
      event.preventDefault();
      if (event.target.control) event.target.control.checked = true;
      choose(row, 0);
    });
    // Only a second press changes the score: a first may just repeat the grade that the page opened with.
    onKeys({ [row.dataset.key]: (event) => event.repeat || choose(row, row === lastRow ? 1 : 0) });
  }
  form.addEventListener("change", update);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  conflict.addEventListener("click", ({ target }) => {
    if (target.value === "replace") {
      seen.value = conflict.dataset.seen;
      submit();
    } else if (target.value === "reload") {
      saved = content();
      location.reload();
    }
  });
  onKeys({
    n: () => {
      note.focus();
      note.setSelectionRange(note.value.length, note.value.length);
    },
    enter: (event) => !event.target.matches("a, button, summary") && (event.repeat || submit()),
  });
  addEventListener("beforeunload", (event) => form.isConnected && content() !== saved && event.preventDefault());

  update();
  Promise.all([shown, new Promise((resolve) => setTimeout(resolve, LOOK_MS))]).then(() => {
    isWaiting = false;
    update();
  });
}
