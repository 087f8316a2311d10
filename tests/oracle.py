"""FedAvg for a ReLU network in float64 NumPy. It shares no code with the product."""

import numpy as np

MASK = 2**64 - 1


def _splitmix(state, index):
    z = (state + (index + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    return z ^ z >> 31


def order(seed, round_number, client, epoch, size):
    """The batch order as docs/bundle.md words it."""
    name = 0xCBF29CE484222325
    for byte in client.encode():
        name = ((name ^ byte) * 0x100000001B3) & MASK
    key = 0
    for part in (seed, round_number, name, epoch):
        key = _splitmix(key ^ part, 0)
    return sorted(range(size), key=lambda index: _splitmix(key, index))


def forward(weights, x):
    activations = [x.astype(np.float64)]
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        activations.append(np.maximum(activations[-1] @ kernel + bias, 0))
    logits = activations[-1] @ weights[-2] + weights[-1]
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return activations, exponentials / exponentials.sum(1, keepdims=True)


def gradient(weights, x, y):
    activations, probabilities = forward(weights, x)
    error = (probabilities - np.eye(probabilities.shape[1])[y]) / len(y)
    result = []
    for layer in reversed(range(len(activations))):
        result = [activations[layer].T @ error, error.sum(0), *result]
        error = error @ weights[2 * layer].T * (activations[layer] > 0)
    return result


def client_update(start, x, y, name, number, epochs, batch_size, rate, seed=0, mu=0.0):
    weights = [np.array(tensor, np.float64) for tensor in start]
    size = min(batch_size, len(y))
    for epoch in range(epochs):
        rows = order(seed, number, name, epoch, len(y))
        for first in range(0, len(y), size):
            batch = rows[first : first + size]
            slopes = gradient(weights, x[batch], y[batch])
            weights = [
                w - rate * (g + mu * (w - w0))
                for w, g, w0 in zip(weights, slopes, start, strict=True)
            ]
    return weights


def fedavg_round(weights, arrays, number, epochs, batch_size, rate, seed=0, mu=0.0, only=None):
    x, y, owners = arrays["x"], arrays["y"], arrays["client"]
    names = sorted(set(owners)) if only is None else only
    models = [
        client_update(
            weights,
            x[owners == name],
            y[owners == name],
            name,
            number,
            epochs,
            batch_size,
            rate,
            seed,
            mu,
        )
        for name in names
    ]
    sizes = [np.sum(owners == name) for name in names]
    return [np.average(tensors, 0, sizes) for tensors in zip(*models, strict=True)]


def tensors(w):
    """Of `small_mlp`, from its flat weights."""
    shapes = [(5, 6), (6,), (6, 3), (3,)]
    return [part.reshape(s) for part, s in zip(np.split(w, [30, 36, 54]), shapes, strict=True)]


def gradients(population, client, number, epochs=1):
    """For each of a client's batches of five, the gradient as a function of those flat weights."""
    x, y = population.examples(client)
    for epoch in range(epochs):
        rows = order(0, number, population.client_ids[client], epoch, len(y))
        for first in range(0, len(y), 5):
            at = rows[first : first + 5]
            yield lambda w, at=at: np.concatenate(gradient(tensors(w), x[at], y[at]), None)


def scaffold(x, population, cohorts, control):
    """Algorithm 1 of Karimireddy et al. (2020), option II, at the rate 0.1, with the mean by n_k.

    `control` gives the server's, from the controls and sizes of the clients that have counted.
    """
    c, own, sizes = 0, {}, population.sizes
    for number, cohort in enumerate(cohorts, 1):
        models = []
        for k in cohort:
            y, steps = x, list(gradients(population, k, number))
            for slope in steps:
                y = y - 0.1 * (slope(y) - own.get(k, 0) + c)
            own[k] = own.get(k, 0) - c + (x - y) / (len(steps) * 0.1)
            models.append(y)
        x = np.average(models, 0, sizes[cohort])
        c = control(np.array(list(own.values())), sizes[list(own)])
    return x
