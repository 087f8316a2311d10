"""LoRA's adapters, which Keras merges into the kernel when it saves, and loads as zeros."""

import numpy as np

from tff_fedavg.core.pure_model import PureModel

_PAIRS = ("lora_kernel_a", "lora_kernel_b"), ("lora_embeddings_a", "lora_embeddings_b")


def revive(model: PureModel) -> None:
    """Two zero factors have no gradient. A is drawn as Keras draws it, and B stays zero."""
    for layer in model.layers:
        for names in _PAIRS:
            if all(hasattr(layer, name) for name in names):
                a, b = (getattr(layer, name) for name in names)
                if not (np.any(a.numpy()) or np.any(b.numpy())):
                    a.assign(model.keras.initializers.HeUniform()(a.shape))
