"""The non-IID baselines beside other stages, and in the results."""

import numpy as np
import pytest
from helpers import pipeline, plan, row, run
from laid_open import CLASSES, SMALL, WIDTH, Federation

from testbed import InputError

pytestmark = pytest.mark.usefixtures("one_thread")

BASELINES = "fedprox moon fedbn scaffold cwfedavg fedetf fedlc creff fedproto fedloge logit_adjust"


def test_controls_and_gradients_count_as_traffic():
    settings = SMALL | {"federation": {"clients": 2, "partition": "iid"}}
    runs = run(**settings, defenses={"scaffold": "scaffold", "creff": "creff"}).runs
    (up, down), *others = runs[["bytes_up", "bytes_down"]].to_numpy(int)
    payloads, head = 2 * 3, 4 * CLASSES * (WIDTH + 1)
    assert others[0].tolist() == [up + down, 2 * down]
    assert others[1].tolist() == [
        up + payloads * (1 + CLASSES * head),
        down + payloads * (1 + head),
    ]


def test_with_no_global_model_honest_clients_are_scored_and_twins_compare_the_same_ones():
    settings = SMALL | {"adversary": {"select": [1]}}
    results = run(**settings, attacks={"idle": "disobey"}, defenses={"bn": "fedbn"})
    clean, attacked = row(results.runs, defense="bn"), row(results.runs, "idle", "bn")
    assert results.summary.personalised.tolist() == [False, True] * 2
    assert clean.macro_f1 != attacked.macro_f1 == attacked.macro_f1_clean
    assert attacked.attack_success == attacked.attack_success_clean
    assert row(results.summary, "idle", "bn").degradation == 0

    f = Federation("fedbn").advance().advance().advance()
    test = f.world.data.test
    hits = [
        f.world.network.infer(f.deployed(c), test.features).logits.argmax(dim=1) for c in (0, 2)
    ]
    assert attacked.accuracy == pytest.approx(np.mean(np.array(hits) == test.labels))


def test_each_chains_with_codecs_filters_and_rules_and_gives_the_same_bits_in_any_company():
    others = {"codecs": ["top_k", "quantize", "error_feedback"], "clip": ["norm_clip"]}
    others |= {"median": ["nnm", "median"], "trust": ["fltrust"]}
    defenses = {
        f"{name} {label}": [name, *chain]
        for name in BASELINES.split()
        for label, chain in others.items()
    }
    for meaningless in (
        *("cwfedavg median", "cwfedavg trust"),
        *("fedproto codecs", "fedproto median", "fedproto trust"),
    ):
        with pytest.raises(InputError, match=r"cannot be chained|needs whole updates"):
            pipeline(*defenses.pop(meaningless))
    defenses["fedproto robust"] = ["fedproto", "top_k", "quantize", "median"]
    runs = run(**SMALL, attacks={"a": "sign_flip"}, defenses=defenses).runs
    assert set(runs.status) == {"ok"} and runs.model_hash.is_unique
    for label in (f"{name} clip" for name in BASELINES.split()):
        alone = run(**SMALL, defenses={label: defenses[label]}).runs
        assert row(alone, defense=label).model_hash == row(runs, defense=label).model_hash


@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        ("scaffold fedbn", "one global model"),
        ("scaffold bucketing", "mixes them"),
        ("cwfedavg server_momentum", "no global model"),
        ("cwfedavg bucketing", "mixes them"),
        ("fedproto fedprox", "no global model"),
        ("fedproto fedcep", "already centroids"),
        ("fedproto fedbn", "one personaliser"),
        ("fedetf fedloge", "one loss"),
        ("fedloge logit_adjust", "replaces"),
        ("creff fedloge", "one deployer"),
    ],
)
def test_a_chain_with_no_meaning_is_refused_with_the_reason(chain, reason):
    with pytest.raises(InputError, match=reason):
        plan(defenses={"d": chain.split()})
