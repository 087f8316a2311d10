/** The kinds of column. Each is one file here, as in the Python client. */

import { FedAvgError } from "../../errors";
import { checked } from "../../wire/protocol";
import { CategoryColumn } from "./category";
import { type Column, type ColumnEntry, ENTRY_KEYS } from "./column";
import { DateColumn } from "./date";
import { NumberColumn } from "./number";
import { TextColumn } from "./text";
import { TokensColumn } from "./tokens";

export type { Column, Values } from "./column";

const KINDS: Record<string, new (entry: ColumnEntry) => Column> = {
  number: NumberColumn,
  date: DateColumn,
  category: CategoryColumn,
  text: TextColumn,
  tokens: TokensColumn,
};

export const isKind = (kind: string): boolean => Object.hasOwn(KINDS, kind);

export function columnOf(entry: ColumnEntry): Column {
  if (!isKind(entry.kind)) {
    throw new FedAvgError(`This client knows no column of kind '${entry.kind}'. Upgrade it.`);
  }
  return new KINDS[entry.kind](checked(entry, ENTRY_KEYS));
}
