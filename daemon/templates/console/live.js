// Keeps a page current and shows times in the reader's zone. Every page works without it.
"use strict";

const POLL_MS = 2000;
// After a list of things to decide has moved, its buttons rest, so that no tap lands on what was not read.
const SETTLE_MS = 900;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" });
// Each live element's markup as the server sent it.
const sent = new WeakMap();

function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const seconds = (time - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS.at(-1);
    const today = time.toDateString() === new Date().toDateString();
    const detail = today ? { second: "2-digit" } : { month: "short", day: "numeric" };
    const text = element.dataset.as === "relative"
      ? relative.format(Math.round(seconds / size), unit)
      : time.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...detail });
    if (element.textContent !== text) element.textContent = text;
  }
}

// Children that are the same stay in place, with their scroll position, focus and selection.
function update(region, fresh) {
  const old = [...region.children];
  const children = [...fresh.children].map((child) => {
    const markup = child.outerHTML;
    const same = old.findIndex((it) => sent.get(it) === markup);
    if (same >= 0) return old.splice(same, 1)[0];
    sent.set(child, markup);
    if (child.id && document.getElementById(child.id)?.open) child.open = true;
    return child;
  });
  old.forEach((child) => child.remove());
  children.forEach((child, at) => region.children[at] === child || region.insertBefore(child, region.children[at] ?? null));
}

function places() {
  const cards = document.querySelectorAll("[data-decisive] > *");
  return new Map([...cards].map((card) => [card, card.offsetTop]));
}

function settle(before) {
  for (const [card, top] of places()) {
    if (before.get(card) === top) continue;
    const buttons = card.querySelectorAll("button");
    buttons.forEach((button) => (button.disabled = true));
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
  }
}

async function poll() {
  try {
    const response = await fetch(document.body.dataset.poll || location.href, { signal: AbortSignal.timeout(10000) });
    if (response.redirected) return location.replace(response.url);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const before = places();
    if (document.body.dataset.poll) {
      // Another page's tabs would mark another tab as the current one.
      const current = document.querySelector("#tabs [aria-current]").getAttribute("href");
      for (const tab of page.querySelectorAll("#tabs a")) tab.ariaCurrent = tab.getAttribute("href") === current ? "page" : null;
    }
    for (const region of document.querySelectorAll("[data-live]")) update(region, page.getElementById(region.id));
    document.title = page.title;
    showTimes();
    settle(before);
    setPulse("Live", "good");
  } catch {
    setPulse("Offline", "bad");
  }
}

function setPulse(text, tone) {
  const pulse = document.getElementById("pulse");
  if (pulse.textContent !== text) Object.assign(pulse, { textContent: text, className: tone });
}

async function follow() {
  for (;;) {
    await new Promise((wake) => {
      // A tab in the background still learns of held calls, for its title.
      const timer = setTimeout(wake, document.hidden ? 15 * POLL_MS : POLL_MS);
      document.onvisibilitychange = () => wake(clearTimeout(timer));
    });
    await poll();
  }
}

function signIn(form) {
  const code = location.hash.slice(1);
  if (code) {
    history.replaceState(null, "", location.pathname);
    form.elements.code.value = code;
    form.submit();
  } else if (!document.querySelector(".alert") && localStorage.home?.startsWith("/console/")) {
    location.replace(localStorage.home);
  }
}

const door = document.getElementById("sign-in");
if (door) {
  addEventListener("hashchange", () => signIn(door));
  signIn(door);
} else if (document.body.dataset.home) {
  document.querySelectorAll("[data-live] > *").forEach((child) => sent.set(child, child.outerHTML));
  if (new URLSearchParams(location.search).has("did")) history.replaceState(null, "", location.pathname);
  document.getElementById("filters")?.addEventListener("change", (event) => {
    if (event.target.type !== "search") event.currentTarget.submit();
  });
  showTimes();
  settle(new Map());
  setPulse("Live", "good");
  follow();
  localStorage.home = document.body.dataset.home;
}
