// Keeps a page current by fetching it again and patching what changed. Every page also works without this.
"use strict";

const EVERY_MS = 2000;
const WHILE_COUNTING_MS = 500;
const main = document.querySelector("main");
const toggle = document.getElementById("live");
const offline = document.getElementById("offline");
let paused = false;

// Patching in place keeps the focus, the scroll position and the tracebacks that the reader has opened.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const news = [...fresh.childNodes];
  news.forEach((node, index) => (olds[index] ? patch(olds[index], node) : old.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

// A button must not come to mean something else while someone is about to press it.
function wouldMislead(fresh) {
  const aimed = main.querySelector("form:hover, form:focus-within");
  if (!aimed) return false;
  const meaning = (form) => form && [form.getAttribute("action"), form.elements.error?.value].join();
  const index = [...main.querySelectorAll("form")].indexOf(aimed);
  const successor = fresh.querySelectorAll("form")[index];
  return successor !== undefined && meaning(successor) !== meaning(aimed);
}

async function refresh() {
  if (!paused && !document.hidden) {
    try {
      const options = { headers: { "X-Cronfan-Refresh": "1" }, signal: AbortSignal.timeout(30000) };
      const response = await fetch(location.href, options);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("[data-live]");
      offline.hidden = fresh !== null;
      if (fresh && !paused && getSelection().isCollapsed && !wouldMislead(fresh)) patch(main, fresh);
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
  if (find && event.key === "/" && !event.ctrlKey && !event.metaKey && event.target.nodeName !== "INPUT") {
    event.preventDefault();
    find.focus();
    find.select();
  }
});
