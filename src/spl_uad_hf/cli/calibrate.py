"""`spl-uad calibrate`: refit the threshold on the user's own cameras."""

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.model_options import add_scoring_arguments, start_scoring


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_arguments(parser, output_help="A new folder for the calibrated model", default_split="validation")
    add = parser.add_argument_group("Operating point (the EER, if no target is given)").add_argument
    add("--target_apcer", type=float, help="The largest share of attacks that may pass, such as 0.01")
    add("--target_bpcer", type=float, help="The largest share of live faces that may be rejected, such as 0.05")
    add("--assume_live", action="store_true", help="Take unlabelled files as live. Needs --target_bpcer")


def run(options: Namespace) -> int:
    from spl_uad_hf.cli.rate_tables import print_metrics
    from spl_uad_hf.inference.scoring import is_main_process
    from spl_uad_hf.jobs.calibrate import calibrate_model

    job = start_scoring(options)
    metrics = calibrate_model(**job, target_apcer=options.target_apcer, target_bpcer=options.target_bpcer)
    if not is_main_process():
        return 0
    print_metrics(metrics)
    print("", *metrics["moves"], *metrics["warnings"], sep="\n")
    return 1 if metrics["failures"]["files"] else 0
