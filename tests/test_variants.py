"""The quick level passes every legal implementation, and catches every wrong one."""

import subprocess

import pytest
from support import ROOT, VARIANTS, call, environment, judge, play

# The variant, its suite, the rule that must catch it, and the only features that it may take.
MUTANTS = [
    ("nan_row_repeats", "topk", "distinct_ids", ""),
    ("nan_row_out_of_range", "topk", "ids_in_range", ""),
    ("zero_over_zero", "topk", "weights", "scoring renormalize"),
    ("bias_in_weights", "topk", "weights", "bias"),
    ("group_mask_zero", "topk", "top_groups", "groups top_groups bias"),
    ("ignores_stride", "topk", "top_k", "layout"),
    ("ignores_offset", "topk", "top_k", "layout"),
    ("padded_lanes_compete", "topk", "ids_in_range", "scoring"),
    ("rejects_empty_batch", "topk", "returned_error", ""),
    ("ties_highest", "topk", "lowest_index", "ties"),
    ("index_in_low_bits", "topk", "top_k", ""),
    ("large_epsilon", "topk", "weights", "scoring renormalize"),
    ("no_max_subtraction", "topk", "weights", ""),
    ("capacity_not_divided", "gates", "capacity_exceeded", "factor"),
    ("capacity_ignored", "gates", "capacity_exceeded", "factor"),
    ("rejects_large_capacity", "gates", "returned_error", "capacity"),
    ("softmax_after_choice", "gates", "weights", ""),
    ("drops_one_too_many", "gates", "dropped_with_room", "factor"),
    ("slot_policy_ignored", "gates", "drop_order", "factor drop"),
    ("padding_takes_capacity", "gates", "dropped_with_room", "factor mask"),
    ("draw_frees_capacity", "gates", "capacity_with_draw", "factor draw drop"),
    ("noise_multiplied", "gates", "scores", "noise"),
    ("undeclared_tf32", "gates", "scores", "factor d_model"),
    ("aux_loss_after_drop", "gates", "aux_loss", "factor"),
    ("budget_not_shared", "gates", "capacity_exceeded", "factor ranks shared"),
    ("highest_rank_first", "gates", "drop_order", "factor ranks shared drop"),
    ("capacity_of_the_asker", "gates", "capacity_exceeded", "factor ranks shared"),
    ("narrow_offsets", "scatter", "rows", ""),
    ("dropped_goes_to_last", "scatter", "route_of_row", ""),
    ("sums_dropped_routes", "scatter", "y", ""),
    ("loses_repeated_ids", "scatter", "route_of_row", ""),
    ("scans_1024_experts", "scatter", "padded_total", ""),
    ("unstable", "scatter", "stable_order", "order"),
    ("other_layout", "scatter", "x", "ranks"),
    ("idle_rank_returns_early", "scatter", "communication", "ranks"),
    ("clips_while_scaled", "loss", "gradient", "clip_norm loss_scale"),
    ("always_clips", "loss", "gradient", "clip_norm"),
    ("scale_reaches_infinity", "loss", "scale", "scaler loss_scale window"),
    ("overflow_flag_local", "loss", "communication", "loss_scale ranks"),
    ("overflow_by_sum", "loss", "skipped", ""),
    ("misses_nan", "loss", "skipped", ""),
    ("never_skips", "loss", "skipped", "loss_scale"),
    ("hysteresis_ignored", "loss", "scale", "scaler hysteresis"),
    ("grows_early", "loss", "scale", "scaler window"),
    ("no_floor", "loss", "scale", "scaler min_scale"),
    ("scale_not_applied", "loss", "gradient", "dtype loss_scale"),
    ("unscales_by_new_scale", "loss", "gradient", "scaler loss_scale window"),
    ("skipped_step_counts", "loss", "weights", "loss_scale optimizer"),
    ("skipped_step_decays", "loss", "skip_changes_nothing", "loss_scale weight_decay"),
    ("narrow_master_weights", "loss", "state_precision", "dtype"),
    ("reports_scaled_loss", "loss", "scaled_loss", "loss_scale"),
    ("last_output_only", "loss", "gradient", ""),
    ("divided_by_outputs", "loss", "gradient", ""),
    ("mean_of_means", "batch", "gradient", ""),
    ("mean_of_rank_means", "batch", "gradient", "ranks"),
    ("short_window_full_divisor", "batch", "gradient", ""),
    ("divided_twice", "batch", "split_equivalence", ""),
    ("last_micro_batch_late", "batch", "ranks_agree", "ranks"),
    ("accumulates_in_model_dtype", "batch", "gradient", "dtype"),
    ("doubles_every_gradient", "batch", "gradient", ""),
    ("first_step_undamped", "batch", "weights", "momentum dampening"),
    ("eps_before_correction", "batch", "weights", "optimizer eps"),
    ("adam_decay_in_gradient", "batch", "weights", "optimizer weight_decay"),
]


@pytest.mark.parametrize("variant", ["plain", "other_ties", "shuffled", "low_precision"])
def test_a_legal_implementation_passes_every_case(variant):
    run = play(variant)
    assert [case for case in run.cases if case["status"] != "pass"] == []
    assert run.code == 0


SIZES = "tokens experts k hidden most_rows steps batch outputs classes width size accumulation"
DATA = "op input load ignored overflows position uneven lr"


def features(case):
    """The axes for which a small implementation would decline the case."""
    axes = {setting.split("=")[0] for setting in case["name"].split("/")[2].split(",")}
    return axes.difference(SIZES.split(), DATA.split())


@pytest.mark.parametrize(("variant", "suite", "rule", "supported"), MUTANTS)
def test_a_mutant_is_caught_even_if_it_supports_little(variant, suite, rule, supported):
    run = play(variant, "--suite", suite)
    assert run.code == 1
    assert rule in {
        failure["rule"]
        for case in run.cases
        if features(case) <= set(supported.split())
        for failure in case.get("failures", [])
    }
    assert set(run.statuses) == {"pass", "fail"}


def test_the_highest_index_fails_only_the_strict_contract():
    failed = [case for case in play("ties_highest", "--suite", "topk").cases if "failures" in case]
    assert {case["parameters"]["ties"] for case in failed} == {"lowest_index"}


def test_a_failure_explains_itself_and_its_command_reruns_it():
    env = environment("bias_in_weights")
    run = judge(
        "--impl",
        VARIANTS,
        "--level",
        "full",
        "--seed",
        5,
        "--shard",
        "1/40",
        "--filter",
        "topk/rules_product/*bias=small*",
        env=env,
    )
    case = next(case for case in run.cases if case["status"] == "fail")
    failure = case["failures"][0]
    assert set(failure["where"]) == {"token", "slot"}
    assert failure["more"] > 0

    again = subprocess.run(case["rerun"], shell=True, capture_output=True, text=True, env=env)
    assert again.returncode == 1
    assert "1 of 1 cases" in again.stdout
    for part in (
        failure["message"],
        f"got {failure['got']}",
        f"wanted {failure['wanted']}",
        "bound ",
        f"(and {failure['more']} more)",
        case["rerun"],
    ):
        assert part in again.stdout


def test_the_example_plug_in_passes_what_it_accepts():
    run = judge("--impl", ROOT / "build/tests/libhost_topk.so")
    assert set(run.statuses) == {"pass", "unsupported"}
    assert run.report["implementation"]["name"] == "host-topk"
    assert run.code == 0


def test_a_run_that_judges_nothing_is_an_error():
    run = call("--impl", VARIANTS, "--filter", "*/gshard/*", env=environment("declines"))
    assert run.code == 2
    assert "not today" in run.out
    assert "nothing was judged" in run.err
