"""FedBuff (Nguyen et al., 2022): what a change counts for when the model has moved on."""

import numpy as np


def discounted(delta: np.ndarray, staleness: int) -> np.ndarray:
    """`staleness` is how many rounds were committed while the client trained."""
    return delta * np.float32((1 + staleness) ** -0.5) if staleness else delta
