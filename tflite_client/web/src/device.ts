/** A device that takes part in a coordinator's rounds. It lives in the worker. */

import { fetchManifest, fetchModel } from "./bundle-cache";
import { parseJson } from "./bytes";
import { Connection, NoAnswerError, reasonOf, sleep } from "./connection";
import { type Data, readDataset, sourceOf } from "./datasets";
import { FedAvgError, LeftOutError, UnfitError } from "./errors";
import { whole } from "./format";
import { LiteModel, type Runtime } from "./model";
import { type Scores, scoresOf } from "./own-scores";
import { Policy, type PolicyKeys, SMALL_TABLE } from "./policy";
import { type Prediction, inUsersTerms } from "./predictions";
import { tell } from "./progress";
import { Round, floatsIn, personalise } from "./rounds";
import { Site } from "./site";
import { type AuditLine, auditLines } from "./store";
import type { Respondent } from "./survey";
import { namedAmong } from "./tables/options";
import { type Terms, termsOf } from "./terms";
import { Trainer } from "./trainer";
import * as protocol from "./wire/protocol";
import type { Final, Protection, RunTerms, Task } from "./wire/protocol";
import { MaskedSender } from "./wire/secagg";
import { type Call, Sender } from "./wire/sending";

const LOCK_MILLISECONDS = 2000; // After a reload, the old tab's worker may take a moment to end.

export interface Settings {
  /** The coordinator's URL. */
  server: string;
  /** This device's name, the same in every round. */
  clientId: string;
  token?: string;
  policy?: PolicyKeys;
}

export interface Outcome {
  /** False if it was stopped first. */
  hasEnded: boolean;
  /** How many of its reports were accepted. */
  accepted: number;
}

export class Device {
  private readonly server: Connection;
  private readonly clientId: string;
  private readonly policy: Policy;
  private site?: Site;
  private loaded?: { bundle: string; trainer: Trainer };
  /** The final weights, made this device's own. They outlast the server. */
  private final?: Float32Array;
  private running?: AbortController;

  constructor(
    settings: Settings,
    private readonly runtime: Runtime,
  ) {
    if (!/^[^\p{C}]{1,128}$/u.test(settings.clientId)) {
      throw new FedAvgError("A device's name must be 1 to 128 printable characters.");
    }
    this.clientId = settings.clientId;
    this.policy = new Policy(settings.policy);
    this.server = new Connection(settings.server, this.clientId, settings.token?.trim());
  }

  async setData(data: Data): Promise<void> {
    this.site = new Site(await sourceOf(data), this.clientId, this.policy);
  }

  async terms(): Promise<Terms> {
    const run = await this.fetched<RunTerms>("terms");
    const { site } = this;
    const protection = run.protection ?? {};
    const manifest = run.bundle ? await fetchManifest(this.server, run.bundle) : undefined;
    const terms = termsOf(run, manifest);
    if (!site) return terms;
    if (!manifest) {
      const respondent = this.respondent(site, run.options ?? {}, protection);
      const { size, used } = respondent;
      return { ...terms, examples: size, columns: used, form: respondent.form() };
    }
    this.policy.checkProtection(protection);
    const withheld = site.withheld(manifest);
    // Only the server knows whether its operator has admitted a site that differs.
    const { length } = (await site.dataset(manifest, true, run.split)).examples;
    this.policy.checkRows(length, site.isTable, protection);
    const columns = terms.columns?.filter((name) => !withheld.includes(name));
    return { ...terms, columns, examples: length };
  }

  async run(): Promise<Outcome> {
    if (!this.site) throw new FedAvgError("Give the client its data first, with setData.");
    if (this.running) throw new FedAvgError("This client is running already.");
    const outcome = { hasEnded: false, accepted: 0 };
    const { signal } = (this.running = new AbortController());
    const name = `tff-fedavg ${this.server.url} ${this.clientId}`;
    try {
      await navigator.locks.request(name, { signal: AbortSignal.timeout(LOCK_MILLISECONDS) }, () =>
        this.takeRounds(outcome, signal),
      );
    } catch (error) {
      if (error instanceof UnfitError) await this.decline(error);
      if ((error as Error).name === "TimeoutError") {
        throw new FedAvgError(`The name '${this.clientId}' is already in use, in another tab.`);
      }
      if (!signal.aborted) throw error;
    } finally {
      this.running = this.server.signal = undefined;
      this.server.hasJoined = false;
    }
    return outcome;
  }

  stop(): void {
    this.running?.abort();
  }

  predict(data: Data): Promise<Prediction[]> {
    return this.withNewestModel(async (trainer) => {
      const { manifest } = trainer;
      const read = await readDataset(await sourceOf(data), manifest, { isLabelled: false });
      return (await trainer.infer(read.examples)).map((outputs, at) => ({
        ...read.places?.[at],
        ...inUsersTerms(outputs, manifest, read.examples[at]),
      }));
    });
  }

  evaluate(data: Data): Promise<Scores> {
    return this.withNewestModel(async (trainer) => {
      const read = await readDataset(await sourceOf(data), trainer.manifest, { isLabelled: true });
      return scoresOf(await trainer.metricSums(read.examples));
    });
  }

  async audit(): Promise<AuditLine[]> {
    const isOwn = (line: AuditLine) =>
      line.server === this.server.url && line.client_id === this.clientId;
    return (await auditLines()).filter(isOwn);
  }

  private async fetched<T>(path: string): Promise<T> {
    const answer = await this.server.request("GET", path);
    if (answer.status === 200) return parseJson<T>(answer.body);
    const isEarly = [404, 409].includes(answer.status);
    const cause = isEarly ? "The run has no model yet" : "The server refuses";
    throw new FedAvgError(`${cause} (${reasonOf(answer)}).`);
  }

  private turn: Promise<unknown> = Promise.resolve();

  /** The model holds one set of weights, so rounds and predictions take turns. */
  private withModel<T>(bundle: string, work: (trainer: Trainer) => Promise<T>): Promise<T> {
    const next = this.turn.then(async () => {
      if (this.loaded?.bundle !== bundle) {
        const manifest = await fetchManifest(this.server, bundle);
        const content = await fetchModel(this.server, bundle, manifest);
        const trainer = new Trainer(await LiteModel.load(manifest, content, this.runtime));
        this.loaded?.trainer.model.delete();
        this.loaded = { bundle, trainer };
      }
      this.loaded.trainer.model.signal = this.running?.signal;
      return work(this.loaded.trainer);
    });
    this.turn = next.catch(() => undefined);
    return next;
  }

  private async newestWeights(trainer: Trainer): Promise<Float32Array> {
    return floatsIn(await this.server.request("GET", "model/weights"), trainer.numWeights);
  }

  private async withNewestModel<T>(work: (trainer: Trainer) => Promise<T>): Promise<T> {
    const { bundle } = this.final ? this.loaded! : await this.fetched<{ bundle: string }>("model");
    return this.withModel(bundle, async (trainer) => {
      await trainer.setWeights(this.final ?? (await this.newestWeights(trainer)));
      return work(trainer);
    });
  }

  /** Tells the server why, so that it need not wait. It names only the run's own columns. */
  private async decline({ reason, column }: UnfitError): Promise<void> {
    const named = namedAmong(this.site!.runNames, [column])[0] ?? null;
    const body = { client_id: this.clientId, reason, column: named };
    await this.server.request("PUT", "decline", { body, isLastWord: true }).catch(() => undefined);
  }

  private async takeRounds(outcome: Outcome, signal: AbortSignal): Promise<void> {
    [this.server.signal, this.final] = [signal, undefined];
    const capabilities = [
      ...protocol.CAPABILITIES,
      ...(this.site!.isTable ? [protocol.SURVEY] : []),
    ];
    const hello = { client_id: this.clientId, capabilities };
    for (let tried = ""; ;) {
      // A tab may be closed for good, so the server is not asked to wait for it.
      const body = { ...hello, wants_model: "if_ended" };
      const answer = await this.server.request("POST", "checkin", { body });
      if (answer.status !== 200) {
        throw new FedAvgError(`The server refused the check-in: ${reasonOf(answer)}.`);
      }
      const task = protocol.checked(parseJson<Task>(answer.body), protocol.TASK_KEYS);
      this.server.hasJoined = true;
      if (task.status === "done") {
        await this.finish(task.final, hello);
        outcome.hasEnded = true;
        return;
      }
      if (task.status === "describe") {
        await this.describe(task);
      } else if (["train", "evaluate", "summarise"].includes(task.status) && task.token !== tried) {
        tried = task.token;
        outcome.accepted += Number((await this.tryRound(task)) && task.status === "train");
      } else {
        const [soonest, latest] = task.retry_after ?? [0.5, 1.5];
        tell("waiting", "Waiting for the other devices.");
        await sleep(soonest + Math.random() * (latest - soonest), signal);
      }
    }
  }

  private finish(final: Final, hello: object): Promise<void> {
    return this.withModel(final.bundle, async (trainer) => {
      await trainer.setWeights(await this.newestWeights(trainer));
      const farewell = this.server.request("POST", "checkin", { body: hello, isLastWord: true });
      await farewell.catch(() => undefined); // It only lets the server go sooner.
      const own = final.epochs && (await this.site!.dataset(trainer.manifest, !!final.admitted));
      await personalise(trainer, final, own ? own.examples : [], this.clientId);
      this.final = await trainer.getWeights();
    });
  }

  private respondent(site: Site, options: Task["options"], protection: Protection): Respondent {
    this.policy.checkProtection({ hidden: protection.hidden }); // A survey has no noise.
    const respondent = site.respondent(options ?? {});
    this.policy.checkRows(respondent.size, true, protection);
    return respondent;
  }

  private async describe(task: Task): Promise<void> {
    const form = this.respondent(this.site!, task.options, task.protection ?? {}).form();
    const body = { client_id: this.clientId, form };
    const answer = await this.server.request("PUT", "survey", { body });
    if (![200, 410].includes(answer.status)) {
      const { detail = reasonOf(answer) } = parseJson<{ detail?: string }>(answer.body);
      throw new FedAvgError(`The server refused this table: ${detail}`);
    }
  }

  private async tryRound(task: Task): Promise<boolean> {
    const name = task.status === "summarise" ? "The survey" : `Round ${task.round}`;
    const call: Call = async (method, path, request) => {
      const headers = { "X-Assignment": task.token, ...request?.headers };
      const answer = await this.server.request(method, path, { ...request, headers });
      if (answer.status >= 300) throw new LeftOutError(reasonOf(answer));
      return answer;
    };
    const kind = { train: "report", evaluate: "evaluation" }[task.status as string] ?? "answer";
    try {
      tell("working", `${name}: working on the ${kind}.`, task.round);
      await this.takePart(task, call);
    } catch (error) {
      if (error instanceof LeftOutError) {
        tell("notice", `${name} went on without this client: ${error.message}.`, task.round);
        return false;
      }
      if (!(error instanceof NoAnswerError)) {
        const cause = error instanceof UnfitError ? "unfit" : "client_error";
        await new Sender(call, task).withdraw(cause, true).catch(() => undefined);
      }
      throw error;
    }
    const event = task.status === "train" ? "report" : "working";
    tell(event, `${name}: the ${kind} was accepted.`, task.round);
    return true;
  }

  private async takePart(task: Task, call: Call): Promise<void> {
    if (task.encrypted) throw new FedAvgError("Homomorphic rounds need the Python client.");
    const [site, isAdmitted] = [this.site!, task.admitted === true];
    // As the report will be sent, whatever the server's terms say.
    const protection = { ...task.protection, hidden: task.secure ? "masked" : null };
    const senderFor = (rows: number) => {
      if (rows > task.max_examples) {
        throw new FedAvgError(
          `This client has ${whole(rows)} examples, and the server takes at most ` +
            `${whole(task.max_examples)} (its --max_examples).`,
        );
      }
      if (!protocol.checked(task.secure, "limit scale clip")) return new Sender(call, task);
      const insists = this.policy.needsHiding(rows, site.isTable);
      return new MaskedSender(call, task, insists ? protocol.LEAST_HIDDEN : 2);
    };
    if (task.status === "summarise") {
      const respondent = this.respondent(site, task.options, protection);
      site.runNames.push(...task.question.columns.map((column) => column.name));
      const { values, told } = respondent.answer(task.question, isAdmitted);
      const entry = { kind: `survey/${task.question.stage}`, content: told };
      return senderFor(respondent.size).sums(values, entry);
    }
    this.policy.checkProtection(protection);
    return this.withModel(task.bundle, async (trainer) => {
      const data = await site.dataset(trainer.manifest, isAdmitted, task.split);
      const rows = data.examples.length;
      this.policy.checkRows(rows, site.isTable, protection);
      const guardsFew = site.isTable && !protection.hidden && rows >= SMALL_TABLE;
      const round = new Round(task, senderFor(rows), trainer, data, this.clientId, guardsFew);
      return task.status === "evaluate" ? round.evaluate() : round.train();
    });
  }
}
