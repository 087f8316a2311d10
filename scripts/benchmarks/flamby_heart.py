"""FedAvg on Fed-Heart-Disease, with the data and settings of FLamby (Ogier du Terrail, 2022)."""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import tff_fedavg as fedavg

SEEDS = range(42, 47)


def hospital(path: Path) -> list[np.ndarray]:
    """Its training x and y, and its test x and y. Each hospital scales by its own rows."""
    table = pd.read_csv(path, na_values="?").drop(columns=["slope", "ca", "thal"]).dropna()
    y = (table.pop("disease") > 0).to_numpy(np.int32)
    for name, values in {"cp": (2, 3, 4), "restecg": (1, 2)}.items():
        column = table.pop(name)
        table = table.assign(**{f"{name}_{value}": column == value for value in values})
    x, strata = table.to_numpy(np.float32), y if np.bincount(y).min() > 2 else None
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.34, random_state=43, stratify=strata
    )
    x = (x - x[train].mean(0)) / (x[train].std(0, ddof=1) + 1e-9)
    return [x[train], y[train], x[test], y[test]]


def logistic(shape: tuple[int, ...], _: int) -> Any:
    """With PyTorch's initial weights."""
    import keras

    kernel, bias = (keras.initializers.RandomUniform(-(n := shape[0] ** -0.5), n) for _ in range(2))
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Dense(1, "sigmoid", True, kernel, bias)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the four hospitals' files")
    parser.add_argument("--learning_rate", type=float, default=1e-3)
    arguments, scores = parser.parse_args(), []
    logging.disable(logging.WARNING)
    sites = {path.stem: hospital(path) for path in sorted(arguments.folder.glob("*.data"))}
    x, y = (np.concatenate([own[part] for own in sites.values()]) for part in (0, 1))
    data = fedavg.from_arrays(x, y, [name for name, own in sites.items() for _ in own[1]])
    for seed in SEEDS:
        config = fedavg.TrainConfig(
            rounds=15,
            local_steps=100,
            batch_size=4,
            learning_rate=arguments.learning_rate,
            seed=seed,
        )
        with tempfile.TemporaryDirectory() as folder:
            model = fedavg.train(data, logistic, config, folder).model
        right = ((np.ravel(model(own[2])) > 0.5) == own[3] for own in sites.values())
        scores.append(np.mean([one.mean() for one in right]))
    print(f"Mean accuracy of the hospitals: {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}")


if __name__ == "__main__":
    main()
