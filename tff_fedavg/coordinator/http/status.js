"use strict";
const SILENCE_MS = 4000;
const LONGEST_REQUEST_MS = 60000;
const TONES = { Healthy: "good", Finished: "good", Waiting: "warn", "Needs attention": "warn", "No answer": "bad" };
const KEY_HELP = "Open the link that serve printed, or enter the key from operator.key in the run's folder.";

let latest = null;
let answeredAt = new Date();
let isAway = false;
let chosenMetric = "";
let chart = "";
let afterKey = null;
let passingOutcomeAt = null;

const element = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Client ids come from strangers, so they are written as text. Nodes stay, and so do focus and selection.
function setText(node, text) {
  if (node.textContent !== String(text ?? "")) node.textContent = text ?? "";
}
const write = (id, text) => setText(element(id), text);

function children(parent, tag, items, update = setText) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(document.createElement(tag));
  items.forEach((item, place) => update(parent.children[place], item));
}

function fill(id, header, rows) {
  const table = element(id);
  children(table.createTHead(), "tr", rows.length ? [header] : [], (row, cells) => children(row, "th", cells));
  children(table.tBodies[0] ?? table.createTBody(), "tr", rows, (row, cells) => children(row, "td", cells));
  if (id !== "devices") table.closest("section").hidden = !rows.length;
}

function showHealth({ state, headline, details, problems = [], activity = "", farewell = "" }) {
  element("health").className = `banner ${TONES[state] ?? ""}`;
  document.title = `${state} · tff-fedavg`;
  write("state", state);
  write("headline", headline);
  write("round", activity);
  children(element("details"), "p", [...details, farewell]);
  children(element("problems"), "li", problems, (item, { who, cause, remedy }) =>
    children(item, "span", [who, `: ${cause}. ${remedy}`]));
}

function showDevices({ devices, device_count: count }) {
  const isPart = devices.length < count;
  write("device-count", `Devices: ${count.toLocaleString("en")}${isPart ? `, of which ${devices.length} are shown` : ""}`);
  element("finder").hidden = !(isPart || element("find").value);
  const known = (value) => (isAway && !latest.report ? "unknown" : value);
  const rows = devices.map((one) => [one.id, known(one.state), one.reports, known(one.last_seen)]);
  fill("devices", ["Device", "State", "Reports", "Last seen"], rows);
}

function showScores({ metric, metrics, notes = [], ...status }) {
  element("scores").hidden = !metric;
  if (!metric) return;
  write("score", `Test ${metric}: ${metrics[metric] ?? "not measured yet"}`);
  write("notes", notes.join(" "));
  if (chart !== status.chart) element("chart").innerHTML = chart = status.chart; // The server escapes it.
  children(element("metrics"), "button", Object.keys(metrics), (button, name) => {
    setText(button, `${name} ${metrics[name]}`);
    button.ariaPressed = name === metric;
    button.onclick = () => { chosenMetric = name; refresh(); };
  });
}

function showControls({ kept, best, done, paused }) {
  element("controls").hidden = !kept || done;
  if (element("controls").hidden) element("key-form").hidden = true;
  write("pause", paused ? "Resume" : "Pause");
  const list = element("kept");
  if (!kept || document.activeElement === list) return;
  // A choice stays even once its round is gone, so that no other takes its place unseen.
  const chosen = list.dataset.chosen ?? (best ? "best" : String(kept[0]));
  const values = new Set([...(best ? ["best"] : []), ...kept.map(String), chosen]);
  const label = (value) => (value === "best" ? `the best (round ${best ?? "unknown"})` : `round ${value}`);
  list.replaceChildren(...[...values].map((value) => new Option(label(value), value, false, value === chosen)));
  list.dataset.best = best ?? "";
}

// The server leaves soon after the run's end, so the link leads to a copy that this tab holds.
async function showResult({ report }) {
  const isNew = report && element("result").hidden;
  element("result").hidden = !report;
  write("report-path", report);
  if (!isNew) return;
  const response = await fetch("report.html").catch(() => null);
  if (response?.ok) element("report").href = URL.createObjectURL(await response.blob());
}

function show(status) {
  const [columns, ...rounds] = status.history ?? [];
  showHealth(status);
  showResult(status);
  showControls(status);
  showScores(status);
  showDevices(status);
  const incidents = status.incidents.map(({ id, cause, count, round }) =>
    [id, `${cause} (${plural(count, "time")}, last ${round ? `in round ${round}` : "before round 1"})`]);
  fill("incidents", ["Device", "What"], incidents);
  fill("history", columns, rounds);
  const changes = (status.changes ?? []).map(([what, round, time]) => [what, round, new Date(time).toLocaleString()]);
  fill("changes", ["What", "After round", "When"], changes);
}

function showSilence() {
  isAway = true;
  if (latest?.report) return showHealth({ ...latest, farewell: "The coordinator has shut down." });
  const details = [
    `It last answered at ${answeredAt.toLocaleTimeString()}, and what follows is from then.`,
    "Check that serve is running. After a crash or a reboot, its command resumes the run, and sites come back by themselves.",
  ];
  showHealth({ state: "No answer", headline: "The coordinator does not answer", details });
  element("last-seen").className = "stale";
  if (latest) showDevices(latest);
}

function tell(text, isPassing = false) {
  write("outcome", text);
  passingOutcomeAt = isPassing ? Date.now() : null;
}

async function refresh(more = {}) {
  const query = () => new URLSearchParams({ metric: chosenMetric, find: element("find").value, ...more }).toString();
  const asked = query();
  let status;
  try {
    status = await (await fetch(`status.json?${asked}`, { signal: AbortSignal.timeout(SILENCE_MS) })).json();
  } catch {
    return showSilence();
  }
  if (!status.state) return showSilence();
  if (passingOutcomeAt && (isAway || Date.now() > passingOutcomeAt + SILENCE_MS)) tell("");
  [latest, answeredAt, isAway] = [status, new Date(), false];
  element("last-seen").className = "";
  if (asked === query()) show(status);
}

function askForKey(action, words) {
  afterKey = action;
  element("key-form").hidden = false;
  element("key").select();
  tell(words);
}

// Resolves to whether the coordinator did it. `retry` runs once a right key has been entered.
async function post(path, message, retry) {
  const key = element("key").value.trim();
  const wrongKey = () => askForKey(retry, `That key is wrong. Each start of serve makes a new one. ${KEY_HELP}`);
  if (!/^[!-~]+$/.test(key)) return wrongKey(); // No header could carry it.
  const unanswered = () => tell("The coordinator did not answer. It may still do this when it is back.", true);
  const timer = setTimeout(unanswered, SILENCE_MS);
  tell("Asking the coordinator…");
  try {
    const headers = { "Content-Type": "application/json", "X-Operator-Key": key };
    const signal = AbortSignal.timeout(LONGEST_REQUEST_MS);
    const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(message), signal });
    const answer = await response.json();
    if (answer.reason === "bad_operator_key") return wrongKey();
    tell(response.ok ? "" : answer.detail ?? `The coordinator refused: ${answer.reason.replaceAll("_", " ")}.`);
    if (response.ok) sessionStorage.setItem("key", key);
    element("key-form").hidden ||= response.ok;
    return response.ok;
  } catch {
    unanswered();
  } finally {
    clearTimeout(timer);
    refresh();
  }
}

function steering(button, action) {
  element(button).onclick = function attempt() {
    element(button).focus();
    if (isAway) return tell("The coordinator does not answer, so nothing was sent.", true);
    if (!element("key").value.trim()) return askForKey(attempt, `This needs the operator's key. ${KEY_HELP}`);
    action(attempt);
  };
}

steering("pause", (retry) => post(latest.paused ? "resume" : "pause", {}, retry));
steering("rollback", async (retry) => {
  const list = element("kept");
  const chosen = list.value === "best" ? list.dataset.best : list.value;
  if (!chosen) return tell("No round that is kept has been scored, so none is best.");
  // The number is sent, so that what happens is what was confirmed.
  const round = Number(chosen);
  const undone = `the ${plural(Math.max(latest.committed - round, 0), "round")} after it`;
  const more = latest.paused ? "" : ", and any that finish meanwhile";
  if (!confirm(`Roll back to round ${round}? This undoes ${undone}${more}.`)) return;
  if (await post("rollback", { round }, retry)) tell(`Rolled back to round ${round}.`);
});
element("kept").onchange = ({ target }) => { target.dataset.chosen = target.value; };
element("find").oninput = () => refresh();
element("key-form").onsubmit = async (event) => {
  event.preventDefault();
  if (await post("key", {}, afterKey)) afterKey?.();
};

// The link that `serve` prints carries the key. A fragment is sent to no server, and logged by none.
function takeKeyFromLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) sessionStorage.setItem("key", key);
  element("key").value = sessionStorage.getItem("key") ?? "";
  history.replaceState(null, "", location.pathname);
}

takeKeyFromLink();
addEventListener("hashchange", takeKeyFromLink);
(async function poll() {
  // A browser slows a hidden tab's timers, so then the server sets the pace.
  const waits = document.hidden && !isAway;
  await refresh(waits ? { wait: 1 } : {});
  if (waits) poll();
  else setTimeout(poll, 1000);
})();
