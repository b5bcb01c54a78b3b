// Keeps a page current by fetching it again and patching what changed. Every page also works without this.
"use strict";

const EVERY_MS = 2000;
const WHILE_COUNTING_MS = 500;
const main = document.querySelector("main");
const toggle = document.getElementById("live");
const offline = document.getElementById("offline");
let paused = false;
document.documentElement.classList.add("scripted");

// Patching in place keeps the scroll position, and a selection of any text that has not changed.
function patch(old, fresh, held) {
  if (old === held) return old.classList.add("held");
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  news.forEach((node, index) => (olds[index] ? patch(olds[index], node, held) : old.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

// What a link or an attempt is, wherever on the page it has moved to.
const identity = (element) => element.getAttribute("href") ?? element.closest("details")?.id;
const twinIn = (root, wanted) => [...root.querySelectorAll("a, summary")].find((each) => identity(each) === wanted);

function update(fresh) {
  for (const details of main.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  const wanted = focused && identity(focused);
  // A table from which the focused row would vanish stays as it is, and says so, until the focus leaves it.
  const held = wanted && !twinIn(fresh, wanted) ? focused.closest("table") : null;
  patch(main, fresh, held);
  if (wanted && !(focused.isConnected && identity(focused) === wanted)) {
    const twin = twinIn(main, wanted);
    if (twin) twin.focus({ preventScroll: true });
    else focused.blur();
  }
}

async function refresh() {
  if (!paused && !document.hidden) {
    try {
      const options = { headers: { "X-Cronfan-Refresh": "1" }, signal: AbortSignal.timeout(30000) };
      const response = await fetch(location.href, options);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
      offline.hidden = fresh !== null;
      // The database has gone or come back, or the session has ended.
      if (fresh && fresh.dataset.status !== main.dataset.status) return location.reload();
      if (fresh && !paused) update(fresh);
    } catch {
      offline.hidden = false;
    }
  }
  refreshLater();
}

function refreshLater() {
  setTimeout(refresh, main.querySelector("[data-counting]") ? WHILE_COUNTING_MS : EVERY_MS);
}

if (main.hasAttribute("data-live")) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    paused = !paused;
    toggle.textContent = paused ? "Resume live updates" : "Pause live updates";
  });
  refreshLater();
}

document.addEventListener("keydown", (event) => {
  const find = document.getElementById("find");
  if (find && event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    find.focus();
    find.select();
  }
});

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) {
    // Unlike navigator.clipboard, this also works on a page without TLS.
    getSelection().selectAllChildren(target.previousElementSibling);
    if (document.execCommand("copy")) target.textContent = "Copied";
  } else if (target.matches(".tick-all")) {
    for (const box of target.form.querySelectorAll("tbody input")) box.checked = target.checked;
  }
});
