/** The demo's page: a person draws digits, and the tab trains on them beside other devices. */

import { FederatedClient, type Progress } from "../src/index";
import { SERVER, element, linkToken, make, say, showError } from "./dom";
import { Pad, pixelsOf } from "./pad";

/** A few drawings would be lost among the other devices' hundreds, so each is also moved about. */
const SHIFTS = [-2, -1, 0, 1, 2].flatMap((right, _, all) => all.map((down) => [right, down]));

const drawings: { digit: HTMLCanvasElement; label: number; caption: HTMLElement }[] = [];
const clientId = `you-${crypto.randomUUID().slice(0, 4)}`;
const client = new FederatedClient({ server: SERVER, clientId, token: linkToken(), onProgress });
const pad = new Pad(element<HTMLCanvasElement>("pad"), () => void guess().catch(showError));

function onProgress({ kind, round }: Progress): void {
  if (kind !== "report") return;
  say("status", `Round ${round}: this tab trained on your drawings, and its update counted.`);
  review().catch(showError);
}

async function guess(): Promise<void> {
  const [{ prediction }] = await client.predict({ x: [pixelsOf(pad.digit())] });
  if (!pad.isEmpty) say("guess", `The shared model reads ${prediction}. Which is it?`);
}

async function review(): Promise<void> {
  const predictions = await client.predict({ x: drawings.map(({ digit }) => pixelsOf(digit)) });
  const right = predictions.filter(({ prediction }, at) => {
    const { label, caption } = drawings[at];
    const isRight = Number(prediction) === label;
    caption.textContent = isRight ? `${label}` : `${prediction}, not ${label}`;
    caption.className = isRight ? "" : "fails";
    return isRight;
  });
  say("score", `The shared model reads ${right.length} of your ${predictions.length} right`);
}

function clear(): void {
  pad.clear();
  say("guess");
}

async function add(label: number): Promise<void> {
  if (pad.isEmpty) return;
  const [digit, caption, figure] = [pad.digit(), make("figcaption"), make("figure")];
  const isFirst = drawings.push({ digit, label, caption }) === 1;
  figure.append(digit, caption);
  element("drawings").append(figure);
  clear();
  await client.setData({
    x: drawings.flatMap((one) => SHIFTS.map(([right, down]) => pixelsOf(one.digit, right, down))),
    y: drawings.flatMap((one) => SHIFTS.map(() => one.label)),
  });
  await review();
  if (!isFirst) return;
  await client.run();
  await review();
  say("status", "The run has ended. You can still try its model.");
}

for (let label = 0; label < 10; label++) {
  const onclick = () => void add(label).catch(showError);
  element("digits").append(make("button", { textContent: `${label}`, onclick }));
}
element("clear").onclick = clear;
