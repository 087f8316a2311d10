"""FedJAX's own `fed_avg` on a Haiku model, with its default backend."""

import fedjax
import haiku as hk
import jax
import numpy as np

from .workload import Workload

workload = Workload()


def forward(batch: dict[str, jax.Array]) -> jax.Array:
    x, init = batch["x"], hk.initializers.VarianceScaling(1.0, "fan_avg", "uniform")
    if workload.model == "cnn":
        for filters in (32, 64):
            x = jax.nn.relu(hk.Conv2D(filters, 5, w_init=init)(x))
            x = hk.max_pool(x, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    widths = [512] if workload.model == "cnn" else [200, 200]
    return hk.nets.MLP([*widths, workload.classes], w_init=init)(hk.Flatten()(x))


model = fedjax.create_model_from_haiku(
    hk.transform(forward),
    {"x": workload.check_images[:1]},
    lambda batch, logits: fedjax.metrics.unreduced_cross_entropy_loss(batch["y"], logits),
)
algorithm = fedjax.algorithms.fed_avg.federated_averaging(
    fedjax.model_grad(model),
    fedjax.optimizers.sgd(workload.rate),
    fedjax.optimizers.sgd(1.0),
    fedjax.ShuffleRepeatBatchHParams(workload.batch_size, num_epochs=1),
)
key = jax.random.PRNGKey(0)
state = algorithm.init(model.init(key))
for cohort in workload.cohorts:
    examples = (dict(zip("xy", workload.client(client), strict=True)) for client in cohort)
    clients = [(index, fedjax.ClientDataset(own), key) for index, own in enumerate(examples)]
    state, _ = algorithm.apply(state, clients)
    jax.block_until_ready(state)
    workload.round_done()
workload.finish(np.asarray(model.apply_for_eval(state.params, {"x": workload.check_images})))
