/** The page /join: a person picks a file, reads the run's terms, and takes part. */

import { stringify } from "csv-stringify/browser/esm/sync";
import { FederatedClient, type Prediction, type Progress, type Terms } from "../src/index";
import { downloadLink, element, linkToken, list, make, say, showError } from "./dom";
import * as form from "./join-form";

const RETRY_MILLISECONDS = 2000;
const MOST_NOTICES = 20;
let client: FederatedClient | undefined;
let clientKey = "";
let takes: Terms["takes"] | undefined;
let [notices, reports, looks, isRunning] = [[] as string[], 0, 0, false];

function onProgress({ kind, text }: Progress): void {
  if (kind === "report") reports++;
  if (kind === "scores") say("scores", text);
  else if (kind === "notice") list("notices", (notices = [...notices, text].slice(-MOST_NOTICES)));
  else if (isRunning) say("status", `${text} Reports accepted: ${reports}.`);
}

/** A new one whenever the name, the token or the policy has changed. */
function currentClient(): FederatedClient {
  const settings = form.settings();
  if (!client || clientKey !== JSON.stringify(settings)) {
    client?.close();
    client = new FederatedClient({ ...settings, onProgress });
    clientKey = JSON.stringify(settings);
  }
  return client;
}

function showTerms(terms: Terms): void {
  const { labels, columns, classes, examples } = terms;
  takes = terms.takes;
  if (takes === "arrays") {
    throw new Error("This run's model takes arrays, which need the library or another client.");
  }
  const isTable = takes === "table";
  const surveyed =
    "all but ids and people's names. The run has no schema yet, so it asks the sites";
  const used = isTable
    ? [`Label: ${labels.join(", ") || "none"}.`, `Columns: ${columns?.join(", ") ?? surveyed}.`]
    : ["Images, each labelled by the folder that it lies in."];
  if (classes) used.push(`Classes: ${classes.slice(0, 50).join(", ")}.`);
  if (examples !== undefined) used.push(`Examples here: ${examples}.`);
  list("used", used);
  list("leaves", terms.leaves);
  say("protection", terms.protection);
  say("wanted", isTable ? "Your table, as CSV" : "Your images, in a folder for each class");
  element("data").webkitdirectory = !isTable;
  element("spelling").hidden = !isTable;
  element("terms").hidden = false;
}

/** Shows the terms, and checks any picked data against them. Nothing of it is sent. */
async function look(): Promise<void> {
  const own = ++looks;
  try {
    const device = currentClient();
    const data = form.toTrainOn(takes);
    if (data) await device.setData(data);
    const terms = await device.terms();
    if (own !== looks) return;
    showTerms(terms);
    showError();
    say(
      "status",
      data ? "The data fits. Nothing has left yet." : "Pick your data, and press Join.",
    );
  } catch (error) {
    if (own !== looks) return;
    const { message } = error as Error;
    const isEarly = /has no model yet|No answer/.test(message);
    const needsToken = message.includes("token");
    element("token-field").hidden &&= !needsToken;
    const asksForToken = needsToken && !form.settings().token;
    say("status", asksForToken ? "Type the token that the run's operator gave you." : "");
    showError(asksForToken ? undefined : error);
    if (isEarly) setTimeout(() => own === looks && void look(), RETRY_MILLISECONDS);
  }
}

/** A spreadsheet would run a cell of text that begins like a formula. */
function asCsv(predictions: Prediction[]): string {
  const string = (cell: string) => (/^[=+\-@\t\r]/.test(cell) && isNaN(+cell) ? `'${cell}` : cell);
  const number = (value: number) => String(Number.isInteger(value) ? value : +value.toPrecision(7));
  return stringify(predictions, { header: true, bom: true, cast: { string, number } });
}

function offerPredictions(device: FederatedClient): void {
  const input = make("input", { type: "file", webkitdirectory: takes === "images" });
  const label = make("label", { textContent: "New data, which stays here too " });
  label.append(input);
  element("new-data").replaceChildren(label);
  element("end").hidden = false;
  const predict = async () => {
    say("predicted");
    showError();
    const data = form.picked(input, takes);
    if (!data) return;
    const predictions = await device.predict(data);
    const link = downloadLink("predictions.csv", asCsv(predictions));
    element("predicted").replaceChildren(`Predictions: ${predictions.length}. `, link);
    link.click();
  };
  input.onchange = () => void predict().catch(showError);
}

function setRunning(is: boolean): void {
  isRunning = element("fields").disabled = element("join").hidden = is;
  element("stop").hidden = !is;
}

async function join(): Promise<void> {
  looks++;
  form.remember();
  showError();
  const device = currentClient();
  setRunning(true);
  element("end").hidden = true;
  say("status", "Joining.");
  const data = form.toTrainOn(takes);
  if (!data) throw new Error("Pick your data first.");
  await device.setData(data);
  element("audit").hidden = false;
  device.terms().then(showTerms, () => undefined); // The run itself will say what is wrong.
  const { hasEnded } = await device.run();
  say("status", `${hasEnded ? "The run has ended" : "Stopped"}. Reports accepted: ${reports}.`);
  element("banner").classList.toggle("good", hasEnded);
  offerPredictions(device);
  element("form").onchange = null; // A new client would not have the final model.
  element("join").disabled = hasEnded;
  element("banner").scrollIntoView();
}

async function saveAudit(): Promise<void> {
  const lines = (await client!.audit()).map((line) => `${JSON.stringify(line)}\n`);
  downloadLink("audit.jsonl", lines.join("")).click();
}

linkToken();
form.recall();
element("form").onchange = () => void look();
element("stop").onclick = () => void client?.stop();
element("audit").onclick = () => void saveAudit().catch(showError);
element("form").onsubmit = (event) => {
  event.preventDefault();
  const fail = (error: Error) => {
    say("status", "This tab is not taking part.");
    showError(error);
    element("banner").scrollIntoView();
  };
  void join()
    .catch(fail)
    .finally(() => setRunning(false));
};
void look();
