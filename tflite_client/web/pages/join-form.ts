/** Reads /join's form: the device's settings, and the files that were picked. */

import { parse } from "csv-parse/browser/esm/sync";
import type { Data, LabelledImage, Settings, Table, Terms } from "../src/index";
import { SERVER, element } from "./dom";

const IMAGE = /\.(png|jpe?g|gif|bmp|webp|avif|tiff?|heic)$/i;
const HIDDEN = /(^|\/)(\.|__macosx)/i;

const text = (id: string): string | undefined => element(id).value.trim() || undefined;
const number = (id: string): number | undefined => (text(id) ? Number(text(id)) : undefined);
const names = (id: string): string[] | undefined =>
  parse(text(id) ?? "", { trim: true, relax_quotes: true })[0]?.filter(Boolean);
const kept = () =>
  document.querySelectorAll<HTMLInputElement>("#fields :is(input:not([type=file]), select)");

/** So that a reload asks only for the file again. Rows are never stored. */
export function remember(): void {
  for (const field of kept()) {
    sessionStorage.setItem(field.id, field.type === "checkbox" ? `${field.checked}` : field.value);
  }
}

export function recall(): void {
  for (const field of kept()) {
    const value = sessionStorage.getItem(field.id) ?? "";
    if (field.type === "checkbox") field.checked = value === "true";
    else field.value = value;
  }
}

export function settings(): Settings {
  return {
    server: SERVER,
    clientId: text("name") ?? "?",
    token: text("token"),
    policy: {
      columns: names("columns"),
      min_rows: number("min_rows"),
      max_epsilon: number("max_epsilon"),
      require_hidden_updates: element("require_hidden_updates").checked,
    },
  };
}

/** Each is labelled by the folder that it lies in, and they are in the Python client's order. */
function images(files: File[]): LabelledImage[] {
  const found = files.map((image) => {
    const parts = (image.webkitRelativePath || image.name).split("/");
    return { image, label: parts.at(-2), name: parts.slice(parts.length > 1 ? 1 : 0).join("/") };
  });
  const key = ({ name }: { name: string }) => name.replaceAll("/", "\0");
  const shown = found.filter(({ name }) => IMAGE.test(name) && !HIDDEN.test(name));
  if (!shown.length) throw new Error("The folder holds no images, and the model takes images.");
  return shown.sort((a, b) => (key(a) < key(b) ? -1 : 1));
}

export function picked(input: HTMLInputElement, takes?: Terms["takes"]): Data | undefined {
  const files = [...(input.files ?? [])];
  if (!files.length) return undefined;
  if (takes === "images") return { images: images(files) };
  return {
    table: files[0],
    labelColumn: text("label_column"),
    decimal: text("decimal") as Table["decimal"],
    dateOrder: text("date_order") as Table["dateOrder"],
    missingValues: names("missing_values"),
    numericColumns: names("numeric_columns"),
    ignoreColumns: names("ignore_columns"),
  };
}

/** A folder with `train` and `test`, or with several sites, must not be trained on whole. */
export function toTrainOn(takes?: Terms["takes"]): Data | undefined {
  const data = picked(element("data"), takes);
  const names = data && "images" in data ? data.images.map(({ name }) => name!) : [];
  const [first, second] = new Set(names.map((name) => name.split("/").slice(0, -2).join("/")));
  if (second !== undefined) {
    throw new Error(
      `The folder has classes in '${first || "."}' and in '${second || "."}'. ` +
        "Pick the one that holds this device's training images.",
    );
  }
  return data;
}
