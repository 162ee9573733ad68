"""Studies made by hand for the report's tests, and the pictures that a report of them would hold."""

import numpy as np

from analysis.experiment import gather
from analysis.reporting import outline
from analysis.reporting.view import view_of
from tests.analysis.folders import DESIGN, flat, sound, store


def every_feature(root="out"):
    """Two environments, a sweep, a factorial design and evaluations, with a diverged and an unfinished run."""
    finals = {("A-v0", "lr=0.1"): 50, ("A-v0", "lr=1"): 90, ("B-v0", "lr=0.1"): 70, ("B-v0", "lr=1"): 60}
    for (env, point), final in finals.items():
        evaluations = [(500, 1 / 3), (1000, final / 7)]
        arms = {arm: sound(arm, 4, final + at, evaluations=evaluations) for at, arm in enumerate(DESIGN["factors"])}
        arms["b"][0] |= {"status": "diverged", "steps": 300}
        arms["a"][3] |= {"status": "running"}
        store(arms, env=env, point=point, root=root, report={"labels": {"a": "Alpha"}, "order": ["b"]}, **DESIGN)


def three_verdicts(**study):
    """`up` is surely 10 better and `down` 10 worse. `lucky` has the largest mean, from one seed."""
    none = np.array([100, 102, 98, 101, 99])
    noise = np.array([0.1, -0.1, 0.2, -0.2, 0])
    scores = {"none": none, "up": none + 10 + noise, "down": none - 10 + noise, "lucky": np.array([90] * 4 + [400])}
    store({arm: flat(*own) for arm, own in scores.items()}, **study)


def in_rounds(**study):
    """Random play scores 0 and the best arm 200, so that the margin is 20. `late` lacks 12 seeds of its second look."""
    arms = {"none": [100] * 96, "same": [100] * 96, "up": [200] * 16, "late": [101] * 20}
    store({arm: flat(*scores) for arm, scores in arms.items()}, random=0, **study)


def pictures(source="out", **options):
    view = view_of(gather(source, **options))
    found = [picture for chapter in outline.chapters(view) for picture in chapter.pictures]
    return {picture.name: picture for picture in [*outline.paper(view).pictures, *found]}
