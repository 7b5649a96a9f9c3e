"""Write one page about runs and results files. Results files alone need no JAX."""

from dataclasses import replace

from data_tools.errors import InputError
from simnet.config.evaluation import ReportConfig
from simnet.config.settings import flag, settings_of
from simnet.reports.page import check_page, write_page
from simnet.stages.report_systems import Entrant, compare, read_entrant
from simnet.stages.results_files import open_references


def run(config: ReportConfig) -> None:
    _check_request(config)
    check_page(config.out)
    entrants = _read_results(config) if config.results else []
    ablations, towers = [], []
    if config.runs:
        from simnet.stages.report_runs import read_runs

        found = read_runs(config, entrants[0].coverage.split if entrants else config.split)
        ablations, towers, entrants = found.ablations, found.towers, found.entrants + entrants
    write_page(config.out, ablations, towers, compare(entrants, config) if entrants else None)


def _read_results(config: ReportConfig) -> list[Entrant]:
    """Each file is called by its name, or by its path if two have the same name."""
    source = replace(config.source, data=config.references or config.source.data)
    dataset = open_references(source, config.split)
    names = [path.stem for path in config.results]
    if len(set(names)) < len(names):
        names = list(map(str, config.results))
    files = zip(names, config.results, strict=True)
    return [read_entrant(name, path, dataset, source, config.split) for name, path in files]


def _check_request(config: ReportConfig) -> None:
    if not (config.runs or config.results):
        raise InputError(
            "Name folders that pretrain, finetune or ablate wrote, or files with --results."
        )
    if config.out.is_dir():
        raise InputError(f"--out {config.out} is a folder. Name a file, such as report.html.")
    if config.results and not (config.references or config.source.data):
        raise InputError("--results needs the reference captions. Name them with --references.")
    if config.references and not config.results:
        raise InputError("--references is for --results. Name a run's images with --data.")
    if not config.runs:
        if config.references and config.source.data:
            raise InputError("--references and --data both name the references. Choose one.")
        if typed := sorted(config.given.keys() & settings_of(config.extraction).keys()):
            raise InputError(f"{flag(typed[0])} is for a model, not for --results. Leave it out.")
