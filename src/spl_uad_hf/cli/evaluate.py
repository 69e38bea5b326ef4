"""`spl-uad evaluate`: score a dataset, and write its scores, metrics and report."""

from jsonargparse import ArgumentParser, Namespace

from spl_uad_hf.cli.model_options import add_branches_argument, add_scoring_arguments, start_scoring
from spl_uad_hf.errors import SettingsError


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_arguments(parser, output_help="Where to write the results", default_split="test")
    add = parser.add_argument
    add("--per_video", action="store_true", help="Average the rows of each recording in the video column")
    add("--group_by", metavar="COLUMN", help="Give the rates for each value of this column of the manifest too")
    add(
        "--embed_faces",
        action="store_true",
        help="Show the faces of the worst mistakes in the report, with their evidence",
    )
    add(
        "--submission",
        choices=("attack", "live"),
        help="Write a UniAttackData challenge submission instead, with the probability of this class. Needs no labels",
    )
    add_branches_argument(parser)


def run(options: Namespace) -> int:
    from spl_uad_hf.cli.rate_tables import print_metrics
    from spl_uad_hf.inference.scoring import is_main_process
    from spl_uad_hf.jobs.evaluate import evaluate_model
    from spl_uad_hf.jobs.submission import write_submission

    if options.submission and (options.per_video or options.embed_faces or options.group_by):
        raise SettingsError(
            "--submission writes a line a file and no report. Drop --per_video, --group_by and --embed_faces."
        )
    job = start_scoring(options) | {"branches": options.branches}
    if options.submission:
        failed = bool(write_submission(**job, probability_of=options.submission))
    else:
        metrics = evaluate_model(
            **job, per_video=options.per_video, group_by=options.group_by, embed_faces=options.embed_faces
        )
        failed = bool(metrics["failures"]["files"])
        if is_main_process():
            print_metrics(metrics)
    # A launcher kills every process when one fails, and the main one may still be writing.
    return int(failed and is_main_process())
