"""The table of what combines with what."""

import pytest
from support import ROOT, command

import tff_fedavg as fedavg
from scripts import combinations
from tff_fedavg.config import rules

DP, MASKED, KEYS = (
    "--dp_noise_multiplier=1",
    "--secure_aggregation",
    "--key_holder=http://localhost",
)
FOR_EVERY_COMMAND = {
    "--client_momentum=0.5": "needs --client_optimizer=momentum or",
    "--population=9": "needs --algorithm=scaffold",
    "--byzantine_fraction=0.3": "needs --aggregator=trimmed_mean or",
    "--server_momentum=0.5": "needs a --server_optimizer",
    "--task=regression --positive_class=1": "a task with classes",
    "--algorithm=fedsgd --client_optimizer=adam": "one step a round",
    "--algorithm=fedsgd --batch_size=10": "needs --batch_size=inf",
    f"--algorithm=sgd {DP}": "no clients",
    "--algorithm=scaffold --local_layers=-1": "give those layers away",
    "--algorithm=scaffold --aggregator=median": "go round",
    "--algorithm=scaffold --async_buffer=2": "keeps more than the weights",
    f"--local_layers=-1 {MASKED} --quantization_bits=2": "keeps more than the weights",
    "--dp_clip=0.1": "needs --dp_noise_multiplier",
    f"--dp_ftrl {DP}": "needs --dp_min_separation",
    f"--dp_ftrl {DP} --dp_min_separation=2 --dp_clip_quantile=0.5": "a fixed --dp_clip",
    f"{DP} --aggregator=median": "its own aggregator",
    f"{DP} --async_buffer=2": "displace",
    f"{DP} --class_weights=balanced": "private labels",
    f"{DP} {MASKED} --dp_clip_quantile=0.5": "needs each update",
    f"{DP} {MASKED} --quantization_bits=2": "lengthens",
    f"{MASKED} --homomorphic": "Each hides",
    f"{MASKED} --async_buffer=2": "at once",
    f"{MASKED} --subsampling=2": "do not add",
    "--homomorphic --quantization_bits=2": "one size",
    "--target_accuracy=0.9 --metric=auc": "Give --metric and --target",
}
FOR_ONE = {
    f"train {DP} --over_selection=1.3": "displace",
    "train --rounds_per_day=24": "needs --availability",
    "train --ray_address=a:1": "needs --runtime=ray",
    "train --runtime=ray --device=gpu": "use CPUs",
    "train --async_buffer=2 --availability=0.5": "not in rounds",
    "train --async_buffer=2 --runtime=ray": "this machine's CPU",
    "train --allow_changes": "needs the run's folder",
    "compare --target_accuracy=0.9": "the same number of rounds",
    "compare --rounds=0": "--rounds above 0",
    "sweep": "needs --target_accuracy or --target",
    "serve --algorithm=sgd": "no clients",
    "serve --aggregator=median --clip_norm=1": "Each would combine",
    f"serve {KEYS} --clip_norm=1": "needs each update",
    f"serve {KEYS} --algorithm=scaffold": "with --key_holder",
    f"serve {MASKED} --clients_per_round=2": "read the other's",
    f"serve {KEYS} --clients_per_round=2": "read the other's",
    f"serve {MASKED} --clients_per_round=1": "hide nothing",
    "serve --homomorphic": "needs --key_holder",
    "serve --tls_key=key.pem": "needs --tls_cert",
    "serve --min_reports=11": "as many --clients_per_round",
    "serve --local_layers=-1 --target=1 --device_test_fraction=0": "no whole model",
    "train --group_column=a --split_by=time": "needs --split_by=auto or group",
    "train --split_by=client --finetune_epochs=1": "no model of its own",
    "compare --split_by=client": "did not take part",
    "serve --split_by=client --secure_aggregation": "hide less",
    f"train --validation_fraction=0.1 {DP}": "does not cover a choice",
    "serve --algorithm=scaffold --finetune_epochs=1": "that algorithm's steps",
}
CASES = FOR_ONE | {
    f"{name} {flags}": words
    for name in ("train", "serve", "compare")
    for flags, words in FOR_EVERY_COMMAND.items()
}


def test_bad_flags_are_refused_before_the_data_is_looked_for():
    for line, words in CASES.items():
        with pytest.raises(fedavg.FedAvgError, match=words):
            command(*line.split(), "--dataset=absent.csv")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dp_noise_multiplier": 1}, "carry no noise"),
        ({"target_accuracy": 0.9}, "needs test data"),
        ({"availability": 0.5}, "a simulation's --availability"),
        ({"algorithm": "sgd"}, "no clients"),
    ],
)
def test_serve_refuses_before_it_asks_the_fleet(settings, words):
    tables, config = fedavg.DataConfig(label_column="y"), fedavg.TrainConfig(**settings)
    server = fedavg.ServeConfig(port=0, device_test_fraction=0)
    with pytest.raises(fedavg.FedAvgError, match=words):
        fedavg.serve("linear", tables, config, server, on_ready=pytest.fail)


def test_serve_and_train_both_refuse_dp_on_a_fitted_table(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n" + "1.5,a\n2.5,b\n" * 30)
    for name in ("train", "serve"):
        with pytest.raises(fedavg.FedAvgError, match="Declare them in a --schema"):
            command(name, f"--dataset={path}", "--label_column=y", "--partition=iid", DP)


def test_every_feature_can_be_known_and_the_page_is_current():
    facts = "command output_dir has_test_data is_fitted surveys own_aggregator has_state uploads"
    known = dict.fromkeys([*facts.split(), "has_classes", "has_statistics", "has_invented_clients"])
    known |= {"train": fedavg.TrainConfig(), "server": fedavg.ServeConfig()}
    known |= {"data": fedavg.DataConfig()}
    assert {one.holds(known) for rule in rules.RULES for one in rule.these} == {False}
    assert None not in {one.holds(known) for rule in rules.RULES for one in rule.those}
    assert (ROOT / "docs/combinations.md").read_text() == combinations.page()
