"""The library names its arguments, as `read_voltage` or `budget=True`. A command shows them as its flags."""

import re
from collections.abc import Iterable
from dataclasses import replace

from analogbnn.display.content import Report

_OTHER_NAMES = {"folder": "out", "level": "for", "chip_yield": "yield"}


class Flags:
    def __init__(self, flags: Iterable[str] = ()) -> None:
        self.known = {*flags}

    def in_text(self, text: str) -> str:
        text = re.sub(r"^Error: (\w+): Input", r"Error: `\1`: Input", text)  # as a setting's own check puts it
        return re.sub(r"`(\w+)(?:=([^`\s]+))?`", self._flag, text)

    def in_report(self, report: Report) -> Report:
        page = replace(
            report.page,
            lead=[*map(self.in_text, report.page.lead)],
            warnings=[*map(self.in_text, report.page.warnings)],
            panels=[
                replace(panel, text=self.in_text(panel.text), points=[*map(self.in_text, panel.points)])
                for panel in report.page.panels
            ],
        )
        texts = {
            key: [*map(self.in_text, report.summary[key])] for key in report.summary.keys() & {"warnings", "failures"}
        }
        return replace(report, page=page, summary=report.summary | texts)

    def _flag(self, match: re.Match[str]) -> str:
        name, value = match.groups()
        flag = f"--{_OTHER_NAMES.get(name, name).replace('_', '-')}"
        if flag not in self.known:
            return match[0]
        return flag if value in (None, "True") else f"{flag} {value}"
