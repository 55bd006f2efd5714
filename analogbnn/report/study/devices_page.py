"""The report of one network on several devices."""

from dataclasses import replace

from analogbnn.display.content import NextStep, Page, Panel, Report, Table, Tone
from analogbnn.display.cost_panel import ENERGY_NOTE, show_cost
from analogbnn.display.figures import distance_chart, with_interval
from analogbnn.display.labels import LEVELS, MAIN_SCORES, score_name, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.study.first_screen import main_cause
from analogbnn.report.study.samples_file import samples_file
from analogbnn.report.study.study_page import study_page
from analogbnn.studies.results import DeviceStudies

_TEMPLATE = Prose.beside(__file__, main_cause, with_interval, ENERGY_NOTE=ENERGY_NOTE)


def report(result: DeviceStudies) -> Report:
    return Report(_page(result), result.summary, {"samples.h5": samples_file(result.studies)})


def _page(result: DeviceStudies) -> Page:
    studies = result.by_device
    pages = {name: study_page(study) for name, study in studies.items()}
    distances = {name: study.analog.comparison.outputs for name, study in studies.items()}
    closest = min(studies, key=lambda name: (bool(studies[name].not_measured), distances[name].distance))
    tones = {page.tone for page in pages.values()}
    tone: Tone = tones.pop() if len(tones) == 1 else "open"
    shared = [text for text in pages[closest].warnings if all(text in page.warnings for page in pages.values())]
    own = [f"{name}: {text}" for name, page in pages.items() for text in page.warnings if text not in shared]
    text = _TEMPLATE.text("side_by_side", result)
    panels = [Panel("The devices side by side", text, tables=[_table(result)])]
    for name, page in pages.items():
        panels.append(Panel(f"{name}: Verdict", " ".join([page.headline, *page.lead]), [*filter(None, [page.picture])]))
        panels += [replace(panel, title=f"{name}: {panel.title}", folded=True) for panel in page.panels]
    levels = (
        [each.label, *(page.highlights[k].value for page in pages.values())]
        for k, each in enumerate(pages[closest].highlights)
    )
    step = NextStep("find what each device must meet, and its cheapest chip.", "solve", {})
    return Page(
        title=result.title,
        headline=_TEMPLATE.text("headline", result),
        tone=tone,
        table=Table(("", *studies), [*levels, *_table(result).rows[len(studies[closest].analog.comparison.levels) :]]),
        warnings=shared + own,
        lead=_TEMPLATE.paragraphs("lead", studies, closest),
        next_step=step if studies[closest].has_hardware else pages[closest].next_step,
        picture=distance_chart("Devices", [*studies], {"": [*distances.values()]}),
        panels=panels,
    )


def _table(result: DeviceStudies) -> Table:
    studies = [*result.by_device.values()]
    rows = [
        [
            f"distance on the {LEVELS[level]}",
            *(with_interval(study.analog.comparison.levels[level]) for study in studies),
        ]
        for level in studies[0].analog.comparison.levels
    ]
    for key in (key for key in MAIN_SCORES if key in studies[0].software.scores):
        name = score_name(key, studies[0].task)
        rows.append([f"{name} in software", *(show_score(key, study.software.scores[key]) for study in studies)])
        rows.append([f"{name} on the chip", *(show_score(key, study.analog.scores[key]) for study in studies)])
    for name in ("energy", "latency", "area"):
        rows.append([name, *(show_cost(name, getattr(study.analog.cost, name)) for study in studies)])
    return Table(("", *result.by_device), rows)
