"""Finds the weights that --local_layers names: those that never leave a client."""

import collections
import re

from tff_fedavg.core.pure_model import PureModel
from tflite_client.errors import FedAvgError


def weights_named(text: str, model: PureModel) -> tuple[int, ...]:
    """Each entry is a layer's name, a class of layers, or a place among the layers with weights."""
    place = {id(variable): index for index, variable in enumerate(model.keras_model.weights)}
    layers = [layer for layer in model.layers[1:] if layer.weights]
    owned = [{place[id(weight)] for weight in layer.weights} for layer in layers]
    outermost = [
        i
        for i, layer in enumerate(layers)
        if not isinstance(layer, model.keras.Model)
        and not any(
            owned[i] <= owned[j] and not isinstance(layers[j], model.keras.Model) for j in range(i)
        )
    ]
    outermost.sort(key=lambda i: min(owned[i]))
    # Keras numbers its default names on through a process, so a second build has other names.
    counts, as_if_first = collections.Counter[str](), {}
    for i in outermost:
        stem = re.sub(r"_\d+$", "", layers[i].name)
        if stem.replace("_", "") == type(layers[i]).__name__.lower():
            as_if_first[f"{stem}_{counts[stem]}".removesuffix("_0")] = [i]
            counts[stem] += 1

    chosen: set[int] = set()
    for entry in map(str.strip, text.split(",")):
        word = {"first": "0", "last": "-1"}.get(entry.lower(), entry)
        found = (
            [i for i, layer in enumerate(layers) if layer.name == entry]
            or as_if_first.get(entry)
            or [i for i, a in enumerate(layers) if type(a).__name__.lower() == entry.lower()]
        )
        if not found and re.fullmatch(r"-?[0-9]+", word):
            found = outermost[int(word) :][:1] if int(word) >= -len(outermost) else []
        if not found:
            listed = ", ".join(f"{layers[i].name} ({type(layers[i]).__name__})" for i in outermost)
            raise FedAvgError(
                f"--local_layers names '{entry}', but the layers with weights are {listed[:600]}."
            )
        chosen.update(*(owned[i] for i in found))
    chosen = {index for index, own in enumerate(model.places) if own in chosen}
    if not chosen:
        raise FedAvgError("--local_layers names only frozen layers, which never leave a client.")
    if chosen >= set(model.trainable):
        raise FedAvgError("--local_layers leaves no trainable weight to share.")
    return tuple(sorted(chosen))
