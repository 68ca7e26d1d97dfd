"""Every attack does harm, every defense helps, and any two of them can meet."""

import pytest
from helpers import row, run

from testbed import Attack, Defense

SMALL = {
    "data": {"max_rows": 4000},
    "model": {"mlp": {"hidden": [32]}},
    "training": {"rounds": 25, "batch_size": 32},
}
SOLE_HOLDERS = {"federation": {"clients": 4, "partition": {"k_classes": {"k": 2}}}}
SOLE_HOLDERS["adversary"] = {"clients": 1}
HOLDERS = {"adversary": {"clients": 3, "select": "holders"}}
NOISE = {"gaussian_noise": {"std": 3}}
REVERSAL = {"ipm": {"epsilon": 10}}

# name: (chain, a defense that it is made for, other settings)
ATTACKS = {
    **{
        name: (name, "fedavg", {})
        for name in (
            *("label_flip", "gaussian_noise", "sign_flip", "ipm", "mpaf", "poisonedfl"),
            *("backdoor", "model_replacement", "pgd_backdoor", "dba", "neurotoxin", "edge_case"),
            *("evasive_backdoor", "shifting_backdoor"),
        )
    },
    **{name: (name, "median", {}) for name in ("fang_trim", "tailored")},
    **{name: ({name: {"direction": "unit"}}, "median", {}) for name in ("min_max", "min_sum")},
    "fang_krum": ("fang_krum", "krum", {}),
    "mimic": ("mimic", "median", {"adversary": {"clients": 4}}),
    **{name: (name, "fedavg", SOLE_HOLDERS) for name in ("absent", "malformed", "free_rider")},
    "alie": ("alie", "multi_krum", {}),
    "rare_class_suppression": ({"rare_class_suppression": {"target": "DoS"}}, "fedavg", HOLDERS),
    "false_counts": (
        {"false_counts": {"target": "DoS"}},
        {"class_aware": {"weights": "counts"}},
        {},
    ),
    "poisoned_statistics": ("poisoned_statistics", "pooled_gaussian", {"training": {"rounds": 10}}),
    "poisoned_centroids": ("poisoned_centroids", {"centroid_distillation": {"weight": 5}}, {}),
    "reversed_reports": ("reversed_reports", "scaffold", {}),
    "inflated_examples": ("inflated_examples", "fedavg", SOLE_HOLDERS),
    "within_budget": ("within_budget", ["top_k", "norm_clip"], {"adversary": {"clients": 3}}),
    "blend_in": (["label_flip", "blend_in"], "multi_krum", {}),
}
ONLY_MODIFY_OTHERS = {"pgd", "disobey"}

# name: (chain, an attack that it is made for)
DEFENSES = {
    **{
        name: (name, REVERSAL)
        for name in (
            *("median", "trimmed_mean", "krum", "multi_krum", "bulyan", "geometric_median", "mda"),
            *("centered_clipping", "meamed", "smea", "caf", "dnc", "signguard", "fltrust", "arc"),
            *("foolsgold", "fldetector", "norm_clip", "sign_sgd"),
        )
    },
    **{
        name: (name, "model_replacement") for name in ("flame", "deepsight", "sparsefed", "weak_dp")
    },
    "rlr": ("rlr", "backdoor"),
    "bulwark": ("bulwark", "backdoor"),
    "unlearn_triggers": ("unlearn_triggers", "backdoor"),
    "earned_trust": (["norm_clip", "earned_trust"], REVERSAL),
    "sign_balance": ("sign_balance", {"alie": {"z": -6}}),
    "nnm": (["nnm", "median"], REVERSAL),
    "bucketing": (["bucketing", "median"], REVERSAL),
    "client_momentum": (["client_momentum", "centered_clipping"], REVERSAL),
    "server_momentum": ("server_momentum", NOISE),
    "hamming_screen": (["top_k", "hamming_screen"], REVERSAL),
    "sender_median": (["top_k", "norm_clip", "sender_median"], REVERSAL),
}
SPECIAL_SETTINGS = {
    "bulyan": {"federation": {"clients": 11}},
    "rlr": {"seeds": [0, 1, 2, 3, 4]},  # in some partitions it does not stop the backdoor at all
}


def built_in(kind, *modules):
    prefixes = tuple(f"testbed_{kind.kind}s.{module}" for module in modules or [""])
    return {plugin.name for plugin in kind.all() if plugin.__module__.startswith(prefixes)}


def test_no_built_in_is_left_out():
    assert built_in(Attack) == ATTACKS.keys() | ONLY_MODIFY_OTHERS
    assert built_in(Defense, "robust", "screening", "clipping", "momentum") <= DEFENSES.keys()


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_does_harm_by_its_own_measure(name):
    chain, defense, settings = ATTACKS[name]
    runs = run(**SMALL | settings, attacks={"a": chain}, defenses={"d": defense}).runs
    attacked = row(runs, "a", "d")
    assert attacked.attack_success > attacked.attack_success_clean + 0.03


@pytest.mark.parametrize("name", DEFENSES)
def test_a_defense_beats_fedavg_against_an_attack_that_it_was_made_for(name):
    chain, attack = DEFENSES[name]
    settings = SMALL | SPECIAL_SETTINGS.get(name, {})
    summary = run(**settings, attacks={"a": attack}, defenses={"d": chain}).summary
    defended, undefended = row(summary, "a", "d"), row(summary, "a")
    assert defended.attack_success < undefended.attack_success - 0.05
    assert defended.macro_f1 > 0.3  # and not by ruining the model


def test_every_attack_meets_every_defense():
    special = {"error_feedback": ["top_k", "error_feedback"], "fcvae": {"fcvae": {"epochs": 1}}}
    special["creff"] = {"creff": {"matching_steps": 2, "epochs": 2}}
    special["centroid_distillation"] = {"centroid_distillation": {"start": 2}}
    results = run(
        data={"max_rows": 600},
        model={"mlp": {"hidden": [8]}},
        federation={"clients": 7},
        adversary={"clients": 1},
        training={"rounds": 2, "batch_size": 256},
        attacks={name: ATTACKS.get(name, [name])[0] for name in sorted(built_in(Attack))},
        defenses={name: special.get(name, name) for name in sorted(built_in(Defense))},
    )
    runs = results.runs
    assert len(runs) == (len(built_in(Attack)) + 1) * len(built_in(Defense))
    assert runs.error.dropna().unique().tolist() == []
    assert set(runs[runs.status != "ok"].attack) <= {"mpaf", "tailored"}
