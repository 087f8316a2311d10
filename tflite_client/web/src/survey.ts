/**
 * A site's answers to a survey: the form of its table, then its votes, then its sums.
 * Whatever the server asks, they hold no text but the label's classes and what the policy shares.
 */

import { count, distinct, range } from "./arrays";
import type { ReadTable } from "./datasets";
import { FedAvgError, UnfitError } from "./errors";
import { type Policy, SMALL_TABLE } from "./policy";
import { notice } from "./progress";
import { common, commonAtASite } from "./tables/columns/category";
import { type Column, type Values, columnOf, isKind } from "./tables/columns";
import { effectiveRows } from "./tables/groups";
import { namesIds, namesPeople } from "./tables/kinds";
import { areQuantities, classNumbers, leaveOutUnlabelled } from "./tables/labels";
import * as options from "./tables/options";
import { LEAST_ROWS, type Options, headerKey, namedAmong } from "./tables/options";
import { Parsed } from "./tables/parsed";
import { Sheet } from "./tables/sheet";
import { stated } from "./tables/splitting";
import { refuseDifference } from "./tables/value-checks";
import { type Question, checked } from "./wire/protocol";

const FILLED = 0.9;

/** The header is found by the label's name, so a wrong name can make a patient's row pass. */
function checkHeader(rows: Sheet): void {
  const { names, headerRow, path } = rows.table;
  const isNumbered = names.every((name, at) => name === String(at + Number(names[0] === "1")));
  const repeats = names.some((name) => rows.cells(name).includes(name));
  if (rows.table.hasRowsAbove() || (!isNumbered && repeats)) {
    throw new FedAvgError(
      `${path}: row ${headerRow} may be data and not the header, so its cells were not sent as ` +
        "names. Check --label_column and --noheader, or list the `columns` in a --policy.",
    );
  }
}

/** A server may claim that there is no header. The first cell is then the column's name. */
function holdsPeople(rows: Sheet, name: string): boolean {
  const cells = distinct(rows.keys(name));
  return namesPeople(rows.options.header ? name : cells[0], cells.filter(Boolean));
}

export class Respondent {
  private readonly rows: Sheet;
  private readonly parsed: Parsed;
  private readonly kinds: Map<string, string>;
  private readonly unnamed: string[];
  private readonly withheld: string[];

  /** `request` has the server's table flags. */
  constructor(
    request: Partial<Options>,
    source: ReadTable,
    clientId: string,
    private readonly policy: Policy,
  ) {
    const own = options.optionsOf(checked(request, options.OPTION_KEYS), source);
    const [labels, isOpen] = [own.label_columns, !policy.keys.columns];
    policy.checkLabels(labels);
    const rows = (this.rows = Sheet.read(source.table, own, { wanted: labels, needed: labels }));
    if (own.targets !== "inputs") leaveOutUnlabelled(rows);
    const owners = rows.owners();
    if (owners?.includes(clientId)) rows.leaveOut(owners.map((owner) => owner !== clientId));
    if (isOpen && own.header) checkHeader(rows);
    const personal = labels.find((name) => holdsPeople(rows, name) && !policy.listsLabel(name));
    if (personal)
      throw policy.refusal(`does not list '${personal}' as a label, and it names people`);
    const { names } = rows.table;
    const ignored = namedAmong(names, source.ignoreColumns ?? []);
    const people = names.filter((name) => isOpen && holdsPeople(rows, name));
    this.unnamed = [...policy.forbiddenAmong(names), ...ignored];
    this.withheld = [...this.unnamed, ...people];
    rows.options = this.ownOptions(isOpen);
    if (areQuantities(rows)) {
      const problem =
        "its labels are quantities, and the run takes them as classes. Serve with " +
        "--task=regression, or --targets=classes";
      throw this.labelsError(problem);
    }
    this.parsed = new Parsed(rows);
    stated(rows, "time_column");
    this.kinds = new Map(this.parsed.kinds);
    for (const name of people) {
      if (this.kinds.has(name) && name !== this.parsed.group) this.kinds.set(name, "identifier");
    }
  }

  /** The server's flags, for the columns that are here and may be used. */
  private ownOptions(isOpen: boolean): Options {
    const { options: given, table } = this.rows;
    const here = (listed: string[]) => namedAmong(table.names, listed);
    const usable = (listed: string[]) => here(listed).filter((n) => !this.withheld.includes(n));
    const ignored = distinct([...this.withheld, ...here(given.ignore_columns)]);
    return {
      ...given,
      numeric_columns: usable(given.numeric_columns).filter((name) => !(isOpen && namesIds(name))),
      category_columns: usable(given.category_columns),
      text_columns: usable(given.text_columns),
      ignore_columns: ignored.filter((name) => !here(given.label_columns).includes(name)),
    };
  }

  private labelsError(problem: string): UnfitError {
    const [name] = this.rows.options.label_columns;
    const message = `${this.rows.table.path}, column '${name}': ${problem}.`;
    return new UnfitError(message, "labels", name);
  }

  get size(): number {
    return this.rows.size;
  }

  get used(): string[] {
    return [...this.kinds].filter(([, kind]) => isKind(kind)).map(([name]) => name);
  }

  private get classes(): string[] | undefined {
    return this.parsed.classes && common(this.parsed.classes);
  }

  /** It is read by the server even where the rest is hidden. */
  form(): object {
    const { rows, parsed, classes } = this;
    const isSmall = this.size < SMALL_TABLE;
    const shared = namedAmong(isSmall ? [] : this.used, this.policy.keys.share_values ?? []);
    const entry = ([name, kind]: string[]) => ({
      name,
      kind,
      ...(kind === "date" && { date_order: rows.dateOrders.get(name) ?? null }),
      ...(kind === "category" &&
        shared.includes(name) && { categories: commonAtASite(rows.keys(name)) }),
    });
    return {
      columns: [...this.kinds].filter(([name]) => !this.unnamed.includes(name)).map(entry),
      ...parsed.spelling(),
      ...(!rows.options.header && { width: rows.table.names.length }),
      ...(classes && {
        classes: isSmall ? [] : classes,
        has_rare: isSmall || distinct(parsed.classes!).length > classes.length,
      }),
    };
  }

  /** The column's values, read as the sites have agreed. `name` is the site's own for it. */
  private valuesOf(column: Column, name: string): Values {
    const kind = this.kinds.get(name) ?? "ignored";
    const isId = /number|date/.test(column.kind) && /identifier|row counter/.test(kind);
    if (this.withheld.includes(name) || kind === "ignored" || kind === "group" || isId) {
      return column.blank(this.size);
    }
    return kind === column.kind ? this.parsed.values.get(name)! : column.parse(this.rows, name);
  }

  private checkLabels(agreed: string[] | null): void {
    const own = this.classes;
    if (own && agreed ? classNumbers(own, agreed).includes(-1) : own || agreed) {
      const [here, there] = [own, agreed].map((one) => one?.slice(0, 20).join(", ") || "numbers");
      const problem = `its labels are ${here} here, and ${there} at the other sites`;
      throw this.labelsError(`${problem}. Spell them alike`);
    }
  }

  /** The vector to add, and the same for a person to read. */
  answer(question: Question, isAdmitted: boolean): { values: number[]; told: object } {
    const { rows, parsed, size } = this;
    checked(question, "stage columns targets classes compared");
    this.checkLabels(question.classes);
    const [own, asked] = [[...this.kinds.keys()], question.columns.map(columnOf)];
    const names = asked.map((column) => column.name);
    const keys = options.respelled(own, names).map(headerKey);
    const found = asked.map((column) => {
      const name = own[keys.indexOf(headerKey(column.name))] ?? "";
      return { column, name, values: this.valuesOf(column, name) };
    });
    question.targets.forEach((entry, at) => {
      const name = rows.options.label_columns[at];
      found.push({ column: columnOf(entry), name, values: parsed.targets![at] });
    });
    if (question.stage === "votes") {
      const votes = found.map(({ column, values }) => column.votes(values));
      const ones = votes.map((part) => range(part.length).filter((at) => part[at]));
      const told = Object.fromEntries(found.map(({ column }, at) => [column.name, ones[at]]));
      return { values: [1, ...votes.flat()], told };
    }
    const parts = found.map(({ column, name, values }) => {
      if (question.compared.includes(column.name) && !isAdmitted) {
        refuseDifference(rows, name, column, values);
      }
      if (!name) notice(`There is no column '${column.name}' here, so it counts as missing.`);
      const isFilled = size >= LEAST_ROWS && count(column.areKnown(values)) / size >= FILLED;
      return [Number(isFilled), ...column.sums(values)];
    });
    const groups = parsed.group && rows.keys(parsed.group);
    const worth = groups ? Math.round(effectiveRows(groups, parsed.labels)) : size;
    const columns = Object.fromEntries(found.map(({ column }, at) => [column.name, parts[at]]));
    const told = { rows: size, effective_rows: worth, columns };
    return { values: [size, ...parts.flat(), worth], told };
  }
}
