/** A site's own data, as its policy lets a run use it. */

import { type Dataset, type Source, readDataset } from "./datasets";
import { FedAvgError } from "./errors";
import { type Manifest, NO_WINDOWS } from "./manifest";
import type { Policy } from "./policy";
import { Respondent } from "./survey";
import { type Options, namedAmong } from "./tables/options";
import { Preprocessing, isTabular } from "./tables/preprocessing";
import type { Split } from "./wire/protocol";

export class Site {
  /** The columns that the server has named, and so may hear of. */
  runNames: string[] = [];
  private surveyed?: { key: string; respondent: Respondent };
  private read?: { key: string; dataset: Dataset };

  constructor(
    private readonly source: Source,
    private readonly clientId: string,
    private readonly policy: Policy,
  ) {}

  get isTable(): boolean {
    return "table" in this.source;
  }

  respondent(options: Partial<Options>): Respondent {
    const { source } = this;
    if (!("table" in source)) {
      throw new FedAvgError("The server asks about a table, and this client has arrays.");
    }
    if (options.window) throw new FedAvgError(NO_WINDOWS);
    const key = JSON.stringify(options);
    if (this.surveyed?.key !== key) {
      this.runNames = [...(options.label_columns ?? [])];
      const respondent = new Respondent(options, source, this.clientId, this.policy);
      this.surveyed = { key, respondent };
    }
    return this.surveyed.respondent;
  }

  /** The model's columns that this site takes as missing, since it may not or will not use them. */
  withheld(manifest: Manifest): string[] {
    const { policy } = this;
    if (!isTabular(manifest)) {
      if (!policy.listsColumns) return [];
      throw policy.refusal("lists columns, and the model takes arrays that have none");
    }
    const spelling = "table" in this.source ? this.source : undefined;
    const table = Preprocessing.of(manifest, spelling);
    this.runNames = [...table.names, ...(manifest.preprocessing?.label_columns ?? [])];
    policy.checkLabels(table.options.label_columns);
    const ignored = namedAmong(table.names, spelling?.ignoreColumns ?? []);
    const spare = [...ignored, ...(spelling ? table.optional : [])];
    const forbidden = policy.forbiddenAmong(table.names);
    const needed = forbidden.find((name) => !spare.includes(name));
    if (needed) throw policy.refusal(`does not have '${needed}' among its \`columns\``);
    return [...ignored, ...forbidden];
  }

  async dataset(manifest: Manifest, isAdmitted: boolean, split?: Split): Promise<Dataset> {
    const rule = split && [split.split_by, split.group_column, split.time_column];
    const key = JSON.stringify([manifest.sha256, isAdmitted, rule]);
    if (this.read?.key !== key) {
      const source = { ...this.source, ignoreColumns: this.withheld(manifest) };
      if ("table" in this.source) source.ignoreColumns.push(...(this.source.ignoreColumns ?? []));
      const standing = isAdmitted ? "admitted" : "site";
      const site = { clientId: this.clientId, standing, split } as const;
      this.read = { key, dataset: await readDataset(source, manifest, { isLabelled: true, site }) };
      this.surveyed = undefined;
    }
    return this.read.dataset;
  }
}
