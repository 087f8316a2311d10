"""FedJAX's own `fed_avg` on a Haiku model, with its `jit` or its `pmap` backend."""

import fedjax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from .workload import TABLE_UNITS, WEIGHT_DECAY, Workload, response_band

jax.tree_map = jax.tree.map  # The old name, which FedJAX still uses.
workload = Workload()
fedjax.set_for_each_client_backend("pmap" if "pmap" in workload.variant else "jit")
GLOROT = hk.initializers.VarianceScaling(1.0, "fan_avg", "uniform")
HIDDEN = {
    "2nn": [200, 200],
    "cnn": [512],
    "cifar_cnn": [384, 192],
    "char_lstm": [],
    "table": [TABLE_UNITS],
}


def convolve(x: jax.Array, filters: int) -> jax.Array:
    return jax.nn.relu(hk.Conv2D(filters, 5, w_init=GLOROT)(x))


def pool(x: jax.Array, size: int) -> jax.Array:
    return hk.max_pool(x, (1, size, size, 1), (1, 2, 2, 1), "SAME")


def normalise(x: jax.Array) -> jax.Array:
    root = jax.lax.rsqrt(1 + jnp.square(x) @ response_band(64))
    return x * root * jnp.sqrt(root)


def forward(batch: dict[str, jax.Array]) -> jax.Array:
    x = batch["x"]
    if workload.model == "recipe":  # It is spared the dropout and the penalties.
        edges = np.linspace(-3, 3, 33, dtype=np.float32)
        bins = jnp.clip((x[:, :, None] - edges[:-1]) / np.diff(edges), 0, 1) - 0.5
        hidden = jnp.concatenate([x, hk.Flatten()(bins)], 1)
        return hk.nets.MLP([64, 64, workload.classes])(hidden) + hk.Linear(workload.classes)(x)
    if workload.model == "cnn":
        x = pool(convolve(pool(convolve(x, 32), 2), 64), 2)
    elif workload.model == "cifar_cnn":
        x = pool(normalise(convolve(normalise(pool(convolve(x, 64), 3)), 64)), 3)
    if workload.model == "char_lstm":
        x = hk.Embed(workload.classes, 8)(x)
        for core in (hk.LSTM(256), hk.LSTM(256)):
            x, _ = hk.dynamic_unroll(core, x, core.initial_state(len(x)), time_major=False)
    else:
        x = hk.Flatten()(x)
    return hk.nets.MLP([*HIDDEN[workload.model], workload.classes], w_init=GLOROT)(x)


def losses(batch: dict[str, jax.Array], logits: jax.Array) -> jax.Array:
    values = fedjax.metrics.unreduced_cross_entropy_loss(batch["y"], logits)
    return values.reshape(len(values), -1).mean(1)


def decay(parameters: hk.Params) -> jax.Array:
    kernels = (parameters[f"mlp/~/linear_{index}"]["w"] for index in (0, 1))
    return WEIGHT_DECAY / 2 * sum(jnp.sum(jnp.square(kernel)) for kernel in kernels)


model = fedjax.create_model_from_haiku(
    hk.transform(forward), {"x": workload.client(0)[0][:1]}, losses
)
algorithm = fedjax.algorithms.fed_avg.federated_averaging(
    fedjax.model_grad(model, decay if workload.model == "cifar_cnn" else None),
    fedjax.optimizers.sgd(workload.rate),
    fedjax.optimizers.adam(0.02) if workload.model == "recipe" else fedjax.optimizers.sgd(1.0),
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
workload.finish(np.asarray(model.apply_for_eval(state.params, {"x": workload.check_features})))
