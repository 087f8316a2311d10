"""Takes test and validation examples from a simulation's clients, by the devices' own rule."""

import dataclasses
import logging

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data.population import GIVEN, ArrayPopulation, FederatedData, Split
from tflite_client import holding_out
from tflite_client.errors import FedAvgError
from tflite_client.holding_out import CLIENT, GROUP, ROWS, TIME, Rule
from tflite_client.tables import groups
from tflite_client.tables.cells import Coded

_TEST, _VALIDATION = 2, 5
"""Streams of random numbers."""
_TIME_BLOCKS, _MOST_BLOCKS_EACH = 30, 10
_LOGGER = logging.getLogger(__name__)


def _at_random(whole: ArrayPopulation, fraction: float, seed: list[int]) -> np.ndarray:
    """That share of each client's examples. Every client keeps at least one."""
    random = np.random.RandomState(seed)
    # Rounding at random keeps the share right where clients are tiny.
    held = (whole.sizes * fraction + random.random_sample(len(whole))).astype(np.int64)
    held, owners = np.minimum(held, np.maximum(whole.sizes - 1, 0)), whole.owners
    lots = random.random_sample(len(owners))
    shuffled = np.argsort(sums := owners + lots)
    if not np.diff(sums[shuffled]).all():  # Ten times as slow, but it does not round.
        shuffled = np.lexsort((lots, owners))
    is_held = np.empty(len(owners), bool)
    is_held[shuffled] = np.arange(len(owners)) - whole.starts[owners] < held[owners]
    return is_held


def _lots(whole: ArrayPopulation, rule: Rule, seed: int) -> np.ndarray:
    each = (
        holding_out.lots(rule.of_rows(whole.rows_of(client)), seed, name, whole.sizes[client])
        for client, name in enumerate(whole.client_ids)
    )
    return np.concatenate(list(each))


def _chosen(
    whole: ArrayPopulation, rule: Rule, fraction: float, seed: int, stream: int
) -> np.ndarray:
    if rule.by == ROWS:
        return _at_random(whole, fraction, [seed, stream])
    drawn = _lots(whole, rule, seed)
    chosen = drawn < fraction
    if rule.by == TIME:  # A client's earliest rows train, however few it has.
        earliest = np.maximum.reduceat(drawn, whole.starts[:-1])
        return chosen & (drawn < earliest[whole.owners])
    if rule.by == GROUP and stream == _TEST and chosen.any() and not chosen.all():
        return chosen
    return drawn < holding_out.cut_among(drawn, fraction)


def _split(test: ArrayPopulation, rule: Rule) -> Split:
    units, question = None, holding_out.question(rule.by, rule.column)
    if rule.by == CLIENT and rule.column:
        question = f"new clients, by '{rule.column}'"
        question = question.replace("clients", "people", groups.names_a_person(rule.column))
    if rule.by == GROUP:
        keys = rule.keys[test.rows]
        units = np.where(keys == "", -1 - np.arange(len(keys)), Coded.of(keys.tolist()).codes)
    elif rule.by == TIME and test.num_examples:  # Neighbours in time are alike, so it takes blocks.
        blocks = min(max(_TIME_BLOCKS // len(test), 1), _MOST_BLOCKS_EACH)
        units = np.floor((test.owners + _lots(test, rule, 0)) * blocks)
    elif rule.by == CLIENT and len(test) > 1:
        units = test.owners
    elif rule.by == CLIENT:
        question = "one new site, which says little of others"
    return Split(rule.by, question, rule.column, units)


def hold_out(data: FederatedData, config: DataConfig, rule: Rule | None = None) -> FederatedData:
    """Moves --test_fraction of the examples to a test set."""
    whole, rule = data.train.in_memory(), rule or _rule_without_columns(config)
    if rule.by == CLIENT and len(whole) < 2:
        raise FedAvgError("--split_by=client needs two clients or more, as from --client_column.")
    chosen = _chosen(whole, rule, config.test_fraction, config.seed, _TEST)
    train, test = (whole.among(one, keeps_all=rule.by == ROWS) for one in (~chosen, chosen))
    data = dataclasses.replace(data, train=train, test=test, split=_split(test, rule))
    if data.test:
        _LOGGER.info(
            "Holding out %d examples, to test on %s (--split_by=%s).",
            *(test.num_examples, data.split.question, rule.by),
        )
    return data


def with_validation(data: FederatedData, config: DataConfig, rule: Rule) -> FederatedData:
    """Moves --validation_fraction of the training examples to a set of their own."""
    if not config.validation_fraction or data.validation:
        return data
    whole = data.train.in_memory()
    chosen = _chosen(whole, rule, config.validation_fraction, config.seed, _VALIDATION)
    if not chosen.any():
        raise FedAvgError(f"There is too little data to hold out by {rule.by} for validation.")
    _LOGGER.info("Holding out %d more, to choose the best round.", chosen.sum())
    return dataclasses.replace(data, train=whole.among(~chosen), validation=whole.among(chosen))


def _rule_without_columns(config: DataConfig) -> Rule:
    if config.split_by in (GROUP, TIME):
        raise FedAvgError(f"--split_by={config.split_by} is for tables.")
    return Rule(CLIENT if config.split_by == CLIENT else ROWS)


def completed(data: FederatedData, config: DataConfig) -> FederatedData:
    """For what a reader has not done by itself."""
    if data.spec.preprocessing:
        return data
    if (rule := _rule_without_columns(config)).by == CLIENT and data.split.by == GIVEN:
        if data.test:
            _LOGGER.info("Whole clients are held out, so the data's own test set is not used.")
        data = hold_out(data, config, rule)
    return with_validation(data, config, rule)


def drawn_by_each(name: str, count: int, rule: Rule, config: DataConfig) -> np.ndarray:
    """Which of a client's examples are held out, as on a device. No other client has a say."""
    is_test = holding_out.lots(rule, config.seed, name, count) < config.test_fraction
    if rule.by != CLIENT and is_test.all():
        is_test[: 1 if rule.by == ROWS else count] = False
    return is_test


def held_out_by_each(data: FederatedData) -> FederatedData:
    """For DP. In `hold_out`, one client's rows can change which examples the others train on."""
    config, train = data.config, data.train
    if data.split.by == GIVEN or config.partition != "natural":
        return data
    parts = [part.in_memory() for part in (train, data.test) if part]
    if parts[-1].x is not parts[0].x:  # A subset of the clients, which was asked for by number.
        return data
    rows = np.concatenate([part.rows for part in parts])
    names = np.concatenate([np.array(part.client_ids, object)[part.owners] for part in parts])
    ids, owners, sizes = np.unique(names, return_inverse=True, return_counts=True)
    whole = ArrayPopulation(
        parts[0].x, parts[0].y, ids.tolist(), sizes, rows[np.lexsort((rows, owners))]
    )
    chosen, rules = [], []
    for client, name in enumerate(whole.client_ids):
        own = whole.rows_of(client)
        clues = data.clues and data.clues.of_rows(own, is_alone=True)
        rules.append(clues.rule() if clues else _rule_without_columns(config))
        chosen.append(drawn_by_each(name, len(own), rules[-1], config))
    is_test, keeps_all = np.concatenate(chosen), config.split_by != CLIENT
    train, test = (whole.among(one, keeps_all) for one in (~is_test, is_test))
    by, column, _ = min(rules, key=lambda rule: holding_out.RULES.index(rule.by))
    split = Split(by, holding_out.question(by, column), column, None if by == ROWS else test.owners)
    return dataclasses.replace(data, train=train, test=test, held_out=(), split=split)
