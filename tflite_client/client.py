"""A device that takes part in a coordinator's rounds. docs/protocol.md specifies the exchange."""

import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client import identity, own_model
from tflite_client.audit import Entry
from tflite_client.bundle_cache import fetch_bundle
from tflite_client.connection import JITTER, Connection, NoAnswerError, Response
from tflite_client.datasets import Source
from tflite_client.errors import FedAvgError, LeftOutError, UnfitError, first_line
from tflite_client.files import cache_folder
from tflite_client.homomorphic import EncryptedSender, PublicKey
from tflite_client.policy import SMALL_TABLE, Policy, Protection
from tflite_client.rounds import Round
from tflite_client.site_data import Site
from tflite_client.survey import Respondent
from tflite_client.tables.value_checks import named_among
from tflite_client.trainer import Data, Trainer
from tflite_client.wire import protocol
from tflite_client.wire.sending import Sender

Message = dict[str, Any]
_ASSIGNMENT_KEYS = (
    *("status", "token", "round", "seconds_left", "bundle", "epochs", "batch_size"),
    *("learning_rate", "proximal_mu", "seed", "max_examples", "compression", "secure"),
    *("last_counted", "held_out", "sums", "bounds", "own_model", "encrypted"),
    *("options", "question", "protection", "admitted", "split", "steps"),
)
_ADVICE = {
    "id_in_use": "another device already uses this --client_id. Choose another, or if this one has "
    "lost its cache, have the operator run `devices --forget`",
    "needs_token": "behind a proxy, the operator must give the server an enrolment token",
    "revoked": "the operator has revoked this device",
}
_LOGGER = logging.getLogger(__name__)


def _reason(response: Response) -> str:
    if not response.body.startswith(b"{"):  # A proxy's page, or another program's.
        return f"HTTP {response.status}, and not from a tff-fedavg coordinator"
    answer = response.json()
    reason = str(answer.get("reason", f"HTTP {response.status}"))
    if reason in _ADVICE:
        return f"{reason}; {_ADVICE[reason]}"
    if protocol.HOMOMORPHIC in answer.get("missing", ()):
        return f"{reason}; the rounds are homomorphic, so give --key_holder"
    return f"{reason}; this client lacks {answer['missing']}" if "missing" in answer else reason


def _protection(message: Message) -> Protection:
    return protocol.from_known_keys(Protection, message.get("protection") or {}, protocol.SERVER)


class DeviceClient:
    def __init__(
        self,
        connection: Connection,
        client_id: str,
        data: Any,
        cache: Path | None = None,
        require_secure_aggregation: bool = False,
        save_model: Path | None = None,
        public_key: PublicKey | None = None,
        policy: Policy | None = None,
    ) -> None:
        """`data` is `(x, y)`, a path, a DataFrame or a `Source`.

        With a key holder's `public_key`, nothing is added up that is not encrypted with it.
        """
        policy = policy or Policy()
        if require_secure_aggregation or public_key:
            policy = dataclasses.replace(policy, require_hidden_updates=True)
        self._server, self._client_id, self._public_key = connection, client_id, public_key
        self._site, self._policy = Site(Source.of(data), client_id, policy), policy
        self._cache, self._model_folder = cache or cache_folder() / "bundles", save_model
        self._data: Data = (), ()
        self._trainer: Trainer | None = None
        self._split: Message | None = None
        self._tried: str | None = None

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        with identity.identified(self._server, self._client_id, self._cache) as self._connection:
            try:
                yield
            except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
                raise FedAvgError(
                    f"The server's answer does not follow protocol version 1: {first_line(error)}."
                ) from error

    def _leaving(self) -> contextlib.suppress:
        """For last words, which are not worth waiting out a reboot."""
        self._server.has_joined = False
        return contextlib.suppress(FedAvgError, LeftOutError)

    def run(self) -> int:
        """Trains until the run ends. Returns how many of its reports were accepted."""
        with self._connected():
            try:
                self._read_terms()
                self._site.say(f"All that leaves is entered in {self._connection.audit.path}.")
                return self._take_rounds()
            except UnfitError as error:
                self._decline(error)
                raise

    def dry_run(self) -> str:
        """What would leave. It only fetches the run's terms and its bundle."""
        with self._connected():
            if (terms := self._read_terms()) is None:
                raise FedAvgError("The server does not state its terms. It may need an upgrade.")
            protection = _protection(terms)
            how = f"only as part of a {protection.hidden} sum" if protection.hidden else "as it is"
            lines = [f"At each check-in: the id {self._client_id!r}, and what this client can do."]
            if "options" in terms:
                told = self._respondent(terms, protection).rehearsal()
                lines += ["The table's form, as it is:", json.dumps(told.pop("form"), indent=1)]
                lines += [f"Its statistics, {how}:", json.dumps(told, indent=1)]
            else:
                self._load(terms["bundle"], False, terms.get("split"))
                self._policy.check_rows(len(self._data[0]), self._site.is_table, protection)
            lines.append(
                f"In each round, {how}: the change in the weights, the loss and the count."
            )
            if terms.get("held_out"):
                lines.append(f"In each evaluation, {how}: the scores' sums on held-out examples.")
            return "\n".join([*lines, "Nothing was sent."])

    def _read_terms(self) -> Message | None:
        """So that a person sees them before anything leaves. Each task is checked all the same."""
        response = self._connection.request("GET", "/v1/terms")
        if response.status != 200 or not response.body.startswith(b"{"):
            return None  # The check-in will say why, if it matters.
        self._site.accept(_protection(terms := response.json()))
        if "options" in terms:
            self._respondent(terms, _protection(terms))
        else:
            self._site.permitted(fetch_bundle(self._connection, terms["bundle"], self._cache).spec)
        return dict(terms)

    def _decline(self, error: UnfitError) -> None:
        """Tells the server why, so that it need not wait. It names only the run's own columns."""
        column = min(named_among(self._site.run_names, [error.column]), default=None)
        message = {"client_id": self._client_id, "reason": error.reason, "column": column}
        with self._leaving():
            self._connection.request("PUT", "/v1/decline", message)

    def _take_rounds(self) -> int:
        accepted = 0
        capabilities = protocol.capabilities() + [protocol.HOMOMORPHIC] * bool(self._public_key)
        # A server that asks for the older survey would otherwise let this client wait for ever.
        hello = {"client_id": self._client_id, "capabilities": [*capabilities, "survey"]}
        wish = {"wants_model": True} if self._model_folder else {}
        while True:
            response = self._connection.request("POST", "/v1/checkin", hello | wish)
            if response.status != 200:
                raise FedAvgError(f"The server refused the check-in: {_reason(response)}.")
            answer = response.json()
            status, self._server.has_joined = answer["status"], True
            if status == "done":
                self._finish(answer["final"], hello)
                return accepted
            if status == "survey":
                raise FedAvgError("The server asks for categories as text. It needs an upgrade.")
            if status == "describe":
                self._describe(answer)
            elif status in ("train", "evaluate", "summarise") and answer["token"] != self._tried:
                self._tried = answer["token"]
                accepted += self._try_round(answer)
            else:
                protocol.check_required(answer, (*_ASSIGNMENT_KEYS, "retry_after"), protocol.SERVER)
                time.sleep(JITTER.uniform(*answer.get("retry_after", (0.5, 1.5))))

    def _respondent(self, request: Message, protection: Protection) -> Respondent:
        self._site.accept(dataclasses.replace(protection, epsilon=None))  # A survey has no noise.
        respondent = self._site.respondent(request["options"])
        self._policy.check_rows(respondent.size, True, protection)
        return respondent

    def _describe(self, request: Message) -> None:
        protocol.check_required(request, _ASSIGNMENT_KEYS, protocol.SERVER)
        form = self._respondent(request, _protection(request)).form()
        message = {"client_id": self._client_id, "form": form}
        response = self._connection.request("PUT", "/v1/survey", message)
        if response.status not in (200, 410):
            detail = response.json().get("detail", _reason(response))
            raise FedAvgError(f"The server refused this table: {detail}")

    def _load(self, bundle: str, is_admitted: bool, split: Message | None = None) -> Trainer:
        is_loaded = self._trainer and self._trainer.bundle.folder.name == bundle
        if not (self._trainer and is_loaded):
            self._trainer = Trainer(fetch_bundle(self._connection, bundle, self._cache), None)
        if not (is_loaded and split in (None, self._split)) or self._site.has_new_readings():
            self._split = split or (self._split if is_loaded else None)
            self._data = self._site.examples(self._trainer.bundle.spec, is_admitted, self._split)
        return self._trainer

    def _finish(self, message: Message, hello: Message) -> None:
        if self._model_folder is None:
            if message.get("epochs") or message.get("last_counted"):
                _LOGGER.info("This run is personalised. --save_model keeps this device's model.")
            return
        final = protocol.from_known_keys(own_model.Final, message, protocol.SERVER)
        trainer = self._load(final.bundle, bool(message.get("admitted")))
        limit = 4 * trainer.bundle.num_weights
        weights = self._connection.request("GET", "/v1/model/weights", limit=limit).body
        with self._leaving():  # It only lets the server go sooner.
            self._connection.request("POST", "/v1/checkin", hello)
        trainer.set_weights(np.frombuffer(weights, "<f4"))
        own_model.personalise(trainer, final, self._data, self._client_id, self._cache)
        own_model.save(trainer, self._model_folder)
        _LOGGER.info("The model is in %s.", self._model_folder)

    def _try_round(self, task: Message) -> bool:
        name = "The survey" if task["status"] == "summarise" else f"Round {task['round']}"
        try:
            self._take_part(task)
        except LeftOutError as reason:
            _LOGGER.info("%s went on without this client: %s.", name, reason)
            return False
        except FedAvgError as error:
            cause = "unfit" if isinstance(error, UnfitError) else "client_error"
            if not isinstance(error, NoAnswerError):
                with self._leaving():
                    Sender(functools.partial(self._call, task), task).withdraw(cause)
            raise
        kind = {"train": "report", "evaluate": "evaluation"}.get(task["status"], "answer")
        _LOGGER.info("%s: the %s was accepted.", name, kind)
        return kind == "report"

    def _call(
        self, task: Message, method: str, path: str, body: Any = None, **more: Any
    ) -> Response:
        headers = {"X-Assignment": task["token"], **more.pop("headers", {})}
        response = self._connection.request(method, f"/v1/{path}", body, headers, **more)
        if response.status >= 300:
            raise LeftOutError(_reason(response))
        return response

    def _hiding(self, task: Message) -> str | None:
        """How a report will be sent, whatever the server's terms say."""
        key, encrypted = self._public_key, task.get("encrypted") or {}
        protocol.check_required(encrypted, ("key", "tag", "grid"), protocol.SERVER)
        if (key or encrypted) and not (key and encrypted.get("key") == key.fingerprint):
            raise FedAvgError("The server does not use this --key_holder, so nothing was sent.")
        return "homomorphic" if key else "masked" if task["secure"] else None

    def _sender(self, task: Message, rows: int) -> Sender:
        call = functools.partial(self._call, task)
        if self._public_key:
            return EncryptedSender(call, task, self._public_key)
        if not task["secure"]:
            return Sender(call, task)
        from tflite_client.wire.secagg import MaskedSender  # Plain rounds start sooner.

        protocol.check_required(task["secure"], ("limit", "scale", "clip"), protocol.SERVER)
        insists = self._policy.needs_hiding(rows, self._site.is_table)
        return MaskedSender(call, task, protocol.LEAST_HIDDEN if insists else 2)

    def _take_part(self, task: Message) -> None:
        protocol.check_required(task, _ASSIGNMENT_KEYS, protocol.SERVER)
        protection = dataclasses.replace(_protection(task), hidden=self._hiding(task))
        is_admitted = task.get("admitted") is True
        if task["status"] == "summarise":
            respondent = self._respondent(task, protection)
            self._check_size(task, respondent.size)
            self._site.run_names += [column["name"] for column in task["question"]["columns"]]
            values, told = respondent.answer(task["question"], is_admitted)
            entry = Entry(f"survey/{task['question']['stage']}", told)
            return self._sender(task, respondent.size).sums(values, entry)
        self._site.accept(protection)
        trainer = self._load(task["bundle"], is_admitted, task.get("split"))
        rows, is_table = len(self._data[0]), self._site.is_table
        self._check_size(task, rows)
        self._policy.check_rows(rows, is_table, protection)
        guards_few = is_table and not protection.hidden and rows >= SMALL_TABLE
        sender = self._sender(task, rows)
        own = self._data, self._site.rule, self._client_id, self._cache
        work = Round(task, sender, trainer, *own, guards_few)
        return work.evaluate() if task["status"] == "evaluate" else work.train()

    @staticmethod
    def _check_size(task: Message, rows: int) -> None:
        if rows > task["max_examples"]:
            raise FedAvgError(
                f"This client has {rows:,} examples, and the server takes at most "
                f"{task['max_examples']:,} (its --max_examples)."
            )
