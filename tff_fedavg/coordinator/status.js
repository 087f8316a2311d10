"use strict";
// Client ids come from strangers, so everything is written as text.
const element = (id) => document.getElementById(id);
const write = (id, text) => { element(id).textContent = text; };

function drawCurve(points) {
  if (!points.length) return write("accuracy", "Test accuracy: not measured yet");
  const [last, latest] = points[points.length - 1];
  const lowest = Math.min(0.9, Math.floor(10 * Math.min(...points.map((point) => point[1]))) / 10);
  const place = ([round, accuracy]) =>
    `${50 + (640 * round) / last},${210 - (200 * (accuracy - lowest)) / (1 - lowest)}`;
  element("curve").setAttribute("points", [points[0], ...points].map(place).join(" "));
  write("accuracy", `Test accuracy: ${(100 * latest).toFixed(2)}%`);
  write("lowest", `${Math.round(100 * lowest)}%`);
  write("middle", `${Math.round(50 * (1 + lowest))}%`);
  write("last", `round ${last}`);
}

function show(status) {
  write("round", status.done ? `Finished after ${status.committed} rounds` : `Round ${status.round} of ${status.rounds}`);
  write("progress", status.done ? "" : `${status.assigned} assigned, ${status.reported} of ${status.goal} reported.`);
  const refused = Object.entries(status.refused).map(([reason, count]) => `${count} ${reason}`);
  write("problems", `Rounds abandoned: ${status.abandoned}. Requests refused: ${refused.join(", ") || 0}.`);
  drawCurve(status.accuracy);
  const shown = status.devices.length < status.device_count ? ` (the latest ${status.devices.length})` : "";
  write("device-count", `Devices: ${status.device_count}${shown}`);
  element("devices").replaceChildren();
  for (const device of status.devices.sort((a, b) => a.id.localeCompare(b.id))) {
    const row = element("devices").insertRow();
    for (const text of [device.id, device.reports, `${device.seconds_ago} s ago`]) {
      row.insertCell().textContent = text;
    }
  }
}

async function refresh() {
  try {
    show(await (await fetch("status.json")).json());
  } catch {
    write("progress", "The coordinator does not answer. This is the last state seen.");
  }
  setTimeout(refresh, 1000);
}
refresh();
