"""`spl-uad metrics`: error rates from any detector's scores."""

import logging

from jsonargparse import ArgumentParser, Namespace

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scores", help="A CSV file with the columns label and attack_score")
    add("--dev", metavar="SCORES", help="Take the threshold from the EER of this other score file")
    add("--threshold", type=float, help="A score above it is an attack")
    add("--higher_is_live", action="store_true", help="The scores, and --threshold, run the other way")
    add("--per_video", action="store_true", help="Average the rows of each recording in the video column")
    add("--group_by", metavar="COLUMN", help="Give the rates for each value of this column too")
    add("--score_column", default="attack_score", help="The column that holds the scores")
    add("--live_label", help="The value that means live, where labels are numbers or unknown words")
    add("--format", choices=("table", "json"), default="table", help="json prints the keys of metrics.json")


def run(options: Namespace) -> int:
    from spl_uad_hf.cli.rate_tables import print_metrics
    from spl_uad_hf.evaluation.measuring import measure_file
    from spl_uad_hf.evaluation.results import to_json

    metrics = measure_file(
        options.scores,
        dev=options.dev,
        threshold=options.threshold,
        higher_is_live=options.higher_is_live,
        per_video=options.per_video,
        score_column=options.score_column,
        live_label=options.live_label,
        group_by=options.group_by,
    )
    if options.format == "json":
        print(to_json(metrics))
    else:
        print_metrics(metrics)
    if metrics["threshold"] is None:
        logger.info(
            "APCER, BPCER, ACER and accuracy need a threshold. "
            "Give --threshold, or --dev with a score file of other data to fit one on."
        )
    return 0
