// Every page works without this. It adds the "/" shortcut and the link "Mine", and renews a live page in place.

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.altKey && !event.target.matches("input, select")) {
    event.preventDefault();
    document.getElementById("search").select();
  }
});

// The site has no login, so the browser remembers whose page is its owner's.
const me = document.getElementById("this-is-me");
me?.addEventListener("click", () => {
  if (localStorage.user === me.dataset.user) localStorage.removeItem("user");
  else localStorage.user = me.dataset.user;
  showMine();
});
showMine();

function showMine() {
  const mine = document.getElementById("mine");
  mine.hidden = !localStorage.user;
  mine.href = `${mine.dataset.page}?${new URLSearchParams({ id: localStorage.user ?? "" })}`;
  if (!me) return;
  me.hidden = false;
  me.textContent = localStorage.user === me.dataset.user ? "This is not me" : "This is me";
}

// On a phone the filters would fill the first screen.
if (matchMedia("(max-width: 44rem)").matches) for (const fold of document.querySelectorAll(".fold")) fold.open = false;

const controls = document.querySelector("[data-refresh-seconds]");
if (controls) keepFresh(controls.dataset.refreshSeconds * 1000);

function keepFresh(interval) {
  const button = document.getElementById("pause");
  const note = document.getElementById("refresh-note");
  let paused = false;
  let loading = false;

  // A screen reader speaks each change of the note, so it is set only when it differs.
  const say = (text) => note.textContent === text || (note.textContent = text);

  async function renew() {
    if (paused || loading || document.hidden) return;
    loading = true;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      // A proxy whose session has run out answers with its login page.
      if (!fresh.querySelector("main#main > #lags")) throw new Error(`HTTP ${response.status}`);
      if (!paused) say(show(fresh) ? "" : "The part that you are in is held still.");
    } catch {
      if (!paused) say("No answer from the server. This is out of date.");
    } finally {
      loading = false;
    }
  }

  button.hidden = false;
  button.addEventListener("click", () => {
    paused = !paused;
    button.textContent = paused ? "Resume" : "Pause";
    say(paused ? "Paused." : "");
    renew();
  });
  document.addEventListener("visibilitychange", renew);
  setInterval(renew, interval);
}

function liveParts(page) {
  return [...page.querySelectorAll("[data-live]")];
}

// Returns whether every part was renewed.
function show(fresh) {
  const parts = liveParts(document);
  const free = parts.filter((part) => !isInUse(part));
  // It has become another page, as when its quota is deleted, its pod has ended or its source is back.
  if (String(parts.map((part) => part.id)) !== String(liveParts(fresh).map((part) => part.id))) {
    if (document.activeElement.matches("input") || !getSelection().isCollapsed) return false;
    location.reload();
    return true;
  }
  for (const part of free) {
    const next = fresh.getElementById(part.id);
    if (part.isEqualNode(next)) continue;
    const scrolled = part.querySelector(".scroll")?.scrollLeft;
    part.hidden = next.hidden;
    part.replaceChildren(...next.childNodes);
    part.querySelector(".scroll")?.scrollTo({ left: scrolled });
  }
  return free.length === parts.length;
}

function isInUse(part) {
  const selection = getSelection();
  return part.querySelector(":focus-visible, :active") || (!selection.isCollapsed && selection.containsNode(part, true));
}
