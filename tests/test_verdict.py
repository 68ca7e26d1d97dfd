import re

import numpy as np
import pytest
import torch
from helpers import row, run
from scipy import stats

from testbed import Aggregator, InputError
from testbed.report.figures import contents
from testbed.results.ranking import RISK, contenders
from testbed.results.statistics import estimate

TRAINED = {
    "data": {"max_rows": 3000},
    "model": {"mlp": {"hidden": [32]}},
    "federation": {"clients": 7, "partition": "iid"},
    "training": {"rounds": 25, "batch_size": 32},
    "seeds": [0, 1, 2, 3],
}


class Alarmist(Aggregator, name="test_alarmist"):
    """Never says benign, so no backdoor can succeed."""

    def aggregate(self, updates):
        return torch.zeros_like(updates.model).index_fill(0, updates.layout.class_rows[0, -1], -99)


class Failing(Aggregator, name="test_failing"):
    def aggregate(self, updates):
        assert updates.matrix.abs().max() < 100
        return updates.matrix.mean(dim=0)


@pytest.mark.parametrize("seeds", [2, 3, 5, 30])
def test_intervals_agree_with_scipy(seeds):
    values = np.random.default_rng(seeds).normal(size=seeds)
    assert estimate(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_between_two_defenses_it_is_a_paired_t_test():
    for scores in np.random.default_rng(0).normal([[[0]], [[1.5]]], size=(200, 2, 1, 5)):
        differ = stats.ttest_rel(*scores[:, 0]).pvalue < RISK
        assert contenders(scores, RISK).sum() == 2 - differ


@pytest.mark.parametrize("shape", [(2, 1, 5), (2, 2, 3), (3, 1, 2), (6, 2, 5), (12, 6, 5)])
@pytest.mark.parametrize("kind", ["alike", "uneven noise", "one hard attack", "two lead"])
def test_with_no_true_difference_a_winner_is_named_at_most_one_time_in_twenty(shape, kind):
    rng, (defenses, attacks, seeds), studies = np.random.default_rng(0), shape, 2000
    scores = rng.normal(size=(studies, *shape))
    if kind == "uneven noise":
        scores *= rng.uniform(0.1, 10, (defenses, attacks, 1))
    scores += 3 * rng.normal(size=(studies, 1, 1, seeds))  # which pairing removes
    scores[:, :, 1:] += 20 * (kind == "one hard attack")
    scores[:, 2:] -= 100 * (kind == "two lead")
    found = np.array([contenders(study, RISK) for study in scores])
    assert (found.sum(axis=1) == 1).mean() < 0.06 and found[:, 0].mean() > 0.965


def test_a_real_lead_is_found_but_not_from_one_seed():
    scores = np.random.default_rng(0).normal(0.5, 0.01, (200, 6, 3, 5))
    scores[:, :5, 1] -= 0.2  # only the last withstands this attack
    assert all(contenders(study, RISK).tolist() == [False] * 5 + [True] for study in scores)
    assert contenders(scores[0, :, :, :1], RISK).all()


def test_the_verdict_names_the_winner_its_cost_and_its_bytes():
    attacks, defenses = {"noise": {"gaussian_noise": {"std": 3}}}, {"d": ["quantize", "median"]}
    results = run(**TRAINED, attacks=attacks, defenses=defenses)
    clean, control = row(results.summary, defense="d"), row(results.summary)
    lowest = results.summary.query("defense == 'd'").macro_f1.min()
    assert results.verdict.startswith("d is the best defense in the worst case")
    for words in (
        f"Its lowest macro-F1 is {lowest:.3f}",
        f"false alarms are {clean.false_alarm_rate:.1%} (fedavg: {control.false_alarm_rate:.1%})",
        f"rare classes is {clean.rare_recall:.1%}",
        f"{control.bytes_up / clean.bytes_up:.1f} times smaller",
    ):
        assert words in results.verdict
    assert not any(word in " ".join(results.notes) for word in ("hurt", "backdoor", "Too few"))
    rare = results.classes.query("defense == 'd' and attack == 'none'").groupby("class").recall
    counts = results.manifest["data"][0]["train_rows"]
    names = [name for name, rows in counts.items() if rows < np.mean(list(counts.values())) / 2]
    assert clean.rare_recall == pytest.approx(rare.mean()[names].mean())


def test_a_backdoor_counts_though_f1_holds_and_a_useless_detector_cannot_win_by_stopping_it():
    results = run(**TRAINED, attacks={"door": "backdoor"}, defenses={"useless": Alarmist()})
    door, useless = row(results.runs[:16:4], "door"), row(results.summary, "door", "useless")
    assert door.macro_f1 > 0.7 and door.score == door.macro_f1 * (1 - door.attack_success) < 0.2
    assert useless.attack_success == 0 and abs(useless.degradation) < 1e-9
    assert results.verdict.startswith("No defense withstands door. Only fedavg detects well enough")
    assert "door succeeds on" in results.verdict and "Ranked last" in results.verdict


def test_ties_go_by_the_next_worst_attack_and_the_front_holds_the_unbeaten():
    defenses = {"twin": "fedavg", "small": "quantize", "better": "median"}
    results = run(attacks={"a": "label_flip", "b": "sign_flip"}, defenses=defenses, seeds=[0, 1])
    for table in (results.runs, results.summary):
        table["score"] = np.where(table.attack == "a", 0, 0.5)
        table.loc[(table.attack == "b") & (table.defense == "better"), "score"] = 0.4
        table.loc[(table.attack == "b") & (table.defense != "better"), "score"] = 0.3
    assert results.verdict.startswith("No defense withstands a. better leads")
    _, data = contents(results.findings, results.manifest)
    assert [point["defense"] for point in data["pareto"] if point["front"]] == ["better", "small"]


def test_a_class_that_only_the_defense_had_learned_can_die():
    results = run(attacks={"a": "label_flip"}, defenses={"d": "median"})
    classes = results.classes
    classes["recall"] = np.where(classes["class"] == "DoS", 0, 1.0)
    classes.loc[(classes.attack == "none") & (classes.defense == "d"), "recall"] = 1
    (found,) = results.findings
    assert (found.died("a", "d"), found.died("a", "fedavg")) == (["DoS"], [])


def test_a_study_that_diverges_meets_no_requirement():
    scenario = {"attacks": {"flip": "label_flip"}, "training": {"rounds": 3, "lr": 1e20}}
    results = run(**scenario, require={"measure": "degradation", "at_most": 0.5})
    assert results.unmet == ["degradation of fedavg under flip rests on a run that diverged."]


@pytest.mark.parametrize("sweep", [{"attacks.new": ["sign_flip"]}, {"references": [[]]}])
def test_a_sweep_cannot_add_rows_that_other_settings_lack(sweep):
    with pytest.raises(InputError, match="swept"):
        run(sweep=sweep)


def test_one_seed_cannot_tell_and_twins_cannot_be_told_apart():
    assert run(defenses={"d": "median"}).verdict.startswith("One seed cannot tell")
    assert "cannot tell it from twin" in run(seeds=[0, 1], defenses={"twin": "fedavg"}).verdict


def test_no_verdict_rests_on_a_failed_or_inapplicable_run():
    results = run(
        attacks={"huge": {"malformed": {"fault": "huge"}}},
        defenses={"brittle": Failing(), "big": "bulyan", "median": "median"},
        allow_failures=True,
    )
    assert "median came first" in results.verdict
    assert results.verdict.endswith("do not apply: brittle and big.")
    assert [note.split(".")[0] for note in results.notes if " runs " in note] == [
        "1 of 8 runs diverged, with fedavg",
        "1 of 8 runs failed, with brittle",
    ]


def test_notes_appear_only_where_they_apply(flows):
    attacks = {"idle": "disobey", "door": "backdoor", "noise": {"gaussian_noise": {"std": 3}}}
    short = " ".join(run(attacks=attacks, seeds=[0, 1], data={"max_rows": 4000}).notes)
    for words in ("idle", "did not clearly hurt", "door on", "levelled off", "SYNTHETIC"):
        assert words in short
    assert "noise" not in short and "diverged" not in short

    settled = {"federation": {"clients": 1}, "adversary": {"clients": 0}}
    settled |= {
        "training": {"rounds": 100, "lr": 0.01, "batch_size": 16},
        "seeds": [0, 1],
        "data": {"classes": "binary"},
    }
    assert run(**settled, source=flows).notes == []
    few = run(source=flows).notes[-1]
    assert few.startswith("Too few test rows") and "Infiltration" in few and "Benign" not in few


def test_requirements_are_judged_on_the_mean_or_on_the_whole_interval():
    scenario = {"attacks": {"flip": "label_flip"}, "defenses": {"d": "median"}, "seeds": [0, 1]}
    scenario = TRAINED | scenario | {"training": {"rounds": 8, "batch_size": 32}}
    cell = row(run(**scenario).summary, "flip", "d")
    ceiling = {"measure": "degradation", "at_most": cell.degradation + 1e-6}
    floor = {"measure": "macro_f1", "attack": "flip", "at_least": cell.macro_f1 + 1e-6}
    unmet = run(**scenario, require=[ceiling, ceiling | {"confident": True}, floor]).unmet
    assert [fault.split(",")[0] for fault in unmet] == [
        f"degradation of d under flip may be {cell.degradation_high:.4g}",
        f"macro_f1 of d under flip is {cell.macro_f1:.4g}",
    ]
    (missing,) = run(defenses={"d": "bulyan"}, require={"measure": "score", "at_least": 0}).unmet
    assert missing == "score of d with no attack was not measured: inapplicable."


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ({"measure": "macro_f1"}, "give `at_least` or `at_most`"),
        ({"measure": "f1", "at_least": 0.5}, "'macro_f1'"),
        ({"measure": "macro_f1", "at_least": 0.5, "defense": "fedavgg"}, "Did you mean 'fedavg'"),
        ({"measure": "degradation", "at_most": 0.1}, "none of the runs"),
        ({"measure": "false_alarm_rate", "at_most": 5}, "never above 1"),
        ({"measure": "score", "at_least": 0.5, "confident": True}, "one seed"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused_before_training(requirement, message):
    with pytest.raises(InputError, match=message):
        run(require=[requirement])


class Frozen(Aggregator, name="test_frozen"):
    def aggregate(self, updates):
        return torch.zeros_like(updates.model)


class Silent(Aggregator, name="test_silent"):
    """Always says benign."""

    def aggregate(self, updates):
        return torch.zeros_like(updates.model).index_fill(0, updates.layout.class_rows[0, -1], 99)


UNSAMPLED = {
    "federation": {"clients": 100, "per_round": 4, "partition": "iid"},
    "adversary": {"select": [0]},
    "training": {"rounds": 6, "epochs": 20},
}


@pytest.mark.parametrize(
    ("scenario", "measure", "message"),
    [
        (UNSAMPLED, "degradation", "no attacker took part in 1 of its 1 runs"),
        ({"adversary": {"clients": 0}}, "degradation", "no attacker took part"),
        ({"defenses": {"d": Frozen()}}, "degradation", "model never changed"),
        ({"defenses": {"d": Silent()}}, "false_alarm_rate", "detects 0.0% of attack flows"),
    ],
)
def test_requirement_is_unmet_when_nothing_was_tested(scenario, measure, message):
    requirement = {"measure": measure, "attack": "flip", "at_most": 1}
    (fault,) = run(**scenario, attacks={"flip": "label_flip"}, require=requirement).unmet
    assert message in fault


def test_requirement_accepts_a_sweep_point_with_no_attackers():
    scenario = TRAINED | {"seeds": [0], "sweep": {"adversary.clients": [0, 1]}}
    require = {"measure": "degradation", "at_most": 0.5}
    assert run(**scenario, attacks={"flip": "label_flip"}, require=require).unmet == []


def test_attack_with_no_sampled_attacker_is_not_ranked():
    results = run(**UNSAMPLED, attacks={"door": "backdoor"}, defenses={"d": "mean"})
    assert results.runs.attacked_rounds.sum() == 0
    for table in (results.runs, results.summary):  # the trigger evades the clean model too
        table.loc[table.attack == "door", ["score", "score_clean"]] = 0.01
    assert "withstands" not in results.verdict
    assert results.verdict.endswith("because no attacker took part in any round: door.")


def test_verdict_names_the_largest_loss_of_a_class():
    results = run(attacks={"first": "label_flip", "second": "sign_flip"})
    classes = results.classes
    classes["recall"] = classes["class"].map({"Botnet": 0.18}).fillna(0.81)
    classes.loc[(classes.attack == "first") & (classes["class"] == "Botnet"), "recall"] = 0.01
    classes.loc[(classes.attack == "second") & (classes["class"] == "DoS"), "recall"] = 0
    expected = "Under second it no longer recognises DoS: the recall of DoS falls from 0.81 to 0.00"
    assert expected in results.verdict and "also loses a class under first" in results.verdict


def test_sweep_report_opens_on_worst_point_and_says_so(tmp_path):
    sweep = {"attacks.flip.label_flip.share": [0.3, 1.0], "adversary.clients": [0, 5]}
    scenario = TRAINED | {"seeds": [0], "training": {"rounds": 10, "batch_size": 32}}
    results = run(**scenario, attacks={"flip": "label_flip"}, defenses={"d": "mean"}, sweep=sweep)
    page = results.to_html()
    assert '"setting":3' in page.partition('"choice":')[2][:100] and "has 4 settings" in page
    method = page.partition('id="method"')[2].partition("<details>")[0]
    assert "share=0.3</span>" in method and "share=1.0</span>" in method
    results.save_figures(tmp_path)
    assert "With attacks.flip.label_flip.share=1.0" in (tmp_path / "sweep2.svg").read_text()
    assert "one of 4 settings" in (tmp_path / "curves.svg").read_text()


def test_backdoor_study_exports_scores_and_keeps_leader_on_pareto_front():
    defenses = {"leader": "median", "other": "mean"}
    results = run(attacks={"door": "backdoor"}, defenses=defenses, seeds=[0, 1])
    scores = {"leader": (0.6, 0.004), "other": (0.5, 0.011), "fedavg": (0.4, 0.007)}
    for table in (results.runs, results.summary):
        pairs = zip(table.defense, table.attack == "door", strict=True)
        table["score"] = [scores[defense][is_attacked] for defense, is_attacked in pairs]
    assert "leader leads" in results.verdict
    assert re.search(r"leader & 0\.600[^&]*& 0\.004", results.to_latex())
    _, data = contents(results.findings, results.manifest)
    assert [point["defense"] for point in data["pareto"] if point["front"]] == ["leader"]
