"""Compiles the federated round to its MapReduce form, without starting TFF's executor."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.federated_round import RATE, FederatedRound
from tff_fedavg.core.graphs import GraphFunction, all_nodes
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.imports.tff import tff
from tff_fedavg.privacy import secret_noise
from tff_fedavg.runtimes.compiled import CompiledRound
from tff_fedavg.runtimes.sessions import GraphRunner
from tflite_client.errors import FedAvgError


def _no_grappler() -> tf.compat.v1.ConfigProto:
    """Each piece is optimised when it is loaded, so TFF need not do it as well."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _tensor_names(binding: Any) -> list[str]:
    if binding.HasField("tensor"):
        return [binding.tensor.tensor_name]
    return [name for element in binding.struct.element for name in _tensor_names(element)]


def _to_graph(piece: Any) -> GraphFunction:
    proto = tff.framework.serialize_computation(piece).tensorflow
    graph_def = tf.compat.v1.GraphDef.FromString(proto.graph_def.value)
    for node in all_nodes(graph_def):
        # A seed here would repeat DP's noise after a restart. Zero asks the system for entropy.
        if "seed2" in node.attr:
            node.attr["seed"].i = node.attr["seed2"].i = 0
    return GraphFunction(
        graph_def.SerializeToString(),
        tuple(_tensor_names(proto.parameter)),
        tuple(_tensor_names(proto.result)),
        proto.initialize_op,
    )


def compile_round(federated_round: FederatedRound) -> CompiledRound:
    form = tff.backends.mapreduce.get_map_reduce_form_for_computation(
        federated_round.next, _no_grappler()
    )
    if form.securely_aggregates_tensors:
        raise FedAvgError(
            "An aggregator cannot use federated_secure_sum. See --secure_aggregation."
        )
    names = [field.name for field in dataclasses.fields(CompiledRound) if field.default is not None]
    pieces = {name: _to_graph(getattr(form, name)) for name in names}
    for name in ("report", "update"):  # These run in the server's own process.
        pieces[name] = secret_noise.in_place_of_philox(pieces[name])
    if federated_round.is_secret:
        pieces["start_secret"] = _starter(federated_round)
    return CompiledRound(**pieces)


def with_rate(compiled: CompiledRound, rate: float) -> CompiledRound:
    """The round as it would be compiled for another learning rate."""
    graph_def = compiled.prepare.graph_def()
    constants = (node for node in all_nodes(graph_def) if node.op == "Const")
    (constant,) = (node for node in constants if node.name.rpartition("/")[2] == RATE)
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(rate, tf.float64))
    prepare = dataclasses.replace(compiled.prepare, serialized=graph_def.SerializeToString())
    return dataclasses.replace(compiled, prepare=prepare)


def _starter(federated_round: FederatedRound) -> GraphFunction:
    initialize = tff.backends.mapreduce.get_state_initialization_computation(
        federated_round.initialize_aggregator, _no_grappler()
    )
    return secret_noise.in_place_of_philox(_to_graph(initialize))


def initial_state(federated_round: FederatedRound, weights: np.ndarray) -> ServerState:
    """An aggregator's secret state is no part of it: `Pieces` holds that."""
    starter = None if federated_round.is_secret else _starter(federated_round)
    aggregator = GraphRunner(starter)() if starter and starter.outputs else []
    slots, broadcast = federated_round.initial_slots, federated_round.initial_broadcast
    return ServerState((np.array(0, np.int32), weights, *slots, *aggregator, *broadcast))
