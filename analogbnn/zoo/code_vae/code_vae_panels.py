"""The report's panel for a multimodal VAE."""

from analogbnn.display.content import Panel
from analogbnn.report.study.task_panels import IMPORTANCE_SAMPLED, coverage_chart, task_panels
from analogbnn.studies.results import Study
from analogbnn.zoo.code_vae.multimodal import LEVELS, Multimodal


@task_panels.register
def _multimodal(task: Multimodal, result: Study) -> list[Panel]:
    known = "all modalities" if task.present is None else f"the modalities {', '.join(map(str, task.present))}"
    text = f"Every modality is reconstructed from {known}. {IMPORTANCE_SAMPLED}"
    return [Panel("Calibration", text, [coverage_chart(result, LEVELS)])]
