"""The report's panel for an autoencoder."""

from analogbnn.display.content import Panel
from analogbnn.report.study.task_panels import IMPORTANCE_SAMPLED, binned_chart, task_panels
from analogbnn.studies.results import Study
from analogbnn.zoo.bvae.autoencoding import Autoencoding


@task_panels.register
def _autoencoding(task: Autoencoding, result: Study) -> list[Panel]:
    chart = binned_chart(result, "stated probability", "share that is on")
    return [Panel("Calibration", f"Of a reconstruction's pixels. {IMPORTANCE_SAMPLED}", [chart])]
