// Secrets and lines to paste, on the pages and in the admin.

document.addEventListener("click", ({ target }) => {
  const copy = target.closest("[data-copy]");
  if (!copy) return;
  // The clipboard is closed to pages served over plain HTTP, where the selection has to do.
  const code = copy.previousElementSibling;
  getSelection().selectAllChildren(code);
  navigator.clipboard?.writeText(code.textContent).then(() => (copy.textContent = "Copied"));
});

// A reload then fetches the page, instead of sending again the form that made the secret.
if (document.querySelector("[data-shown-once]")) history.replaceState(null, "", location.href);
