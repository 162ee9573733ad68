"""The audit's findings as lines, shared by the page and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.auditing.findings import Fault, Finding
from analysis.data.results import Family


@dataclass(frozen=True)
class Complaint:
    """Findings of one kind with one remedy."""

    kind: str
    lines: list[str]
    remedy: str


def complaints(findings: Sequence[Finding]) -> list[Complaint]:
    """Families with the same fault in the same arms share a line."""
    places: dict[tuple[str, Fault], list[Family]] = {}
    for kind, family, fault in findings:
        places.setdefault((kind, fault), []).append(family)
    lines: dict[tuple[str, str], list[str]] = {}
    for (kind, fault), families in places.items():
        more = f" and {len(families) - 3} more" if len(families) > 4 else ""
        where = " / ".join(map(str, families[:3] if more else families)) + more
        line = f"{fault.what}: {where}; arm {', '.join(fault.arms)}; {fault.particulars}"
        lines.setdefault((kind, fault.remedy), []).append(line)
    return [Complaint(kind, texts, remedy) for (kind, remedy), texts in lines.items()]
