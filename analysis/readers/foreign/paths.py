"""The names of a run that its path gives: by a pattern, or by the habits of the tool that wrote it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from analysis.errors import InputError, unknown
from analysis.readers.foreign.headers import NAMES

_PIECES = re.compile(r"(\{[^{}]*\}|\*\*/|\*)")
_CLEANRL = re.compile(r"(?:.*/)?runs/(.+?)__(.+)__(\d+)__\d+|(.+?)__(.+)__(\d+)__\d+")
_TRAILING_SEED = re.compile(r"(?:(?:^|[-_/ .])(?:seed|run|s)?|seed|run)[-_= ]?(\d+)$", re.IGNORECASE)


class Pattern:
    """Such as `{arm}/{env}.csv`. A name or `*` stays within one folder's or file's name; `**/` spans any folders."""

    def __init__(self, text: str):
        self.text = text
        self._pieces = _PIECES.split(text.replace("\\", "/").removeprefix("./").rstrip("/"))
        roles = [piece[1:-1] for piece in self._pieces[1::2] if piece.startswith("{")]
        for role in roles:
            if role not in NAMES:
                raise InputError(f"--pattern: {unknown('name', role, NAMES)}")
            if roles.count(role) > 1:
                raise InputError(f"--pattern has {{{role}}} twice; write * for one of them")
        self._shortest, self._longest = list(self._compile("?")), list(self._compile(""))

    def match(self, path: PurePosixPath) -> tuple[dict[str, str], bool] | None:
        """The names, with the earlier ones as short as can be; and whether they could be split otherwise."""
        for shortest, longest in zip(self._shortest, self._longest, strict=True):
            if (first := shortest.fullmatch(str(path))) and (last := longest.fullmatch(str(path))):
                return first.groupdict(), first.groupdict() != last.groupdict()
        return None

    def _compile(self, lazy: str) -> Iterator[re.Pattern[str]]:
        """A seed is a whole number if it can be, so that `{arm}_{seed}` leaves `grad_clip_1` its arm."""
        for seed in (r"(?<!\d)\d+", f"[^/]+{lazy}"):
            parts = {f"{{{role}}}": f"(?P<{role}>[^/]+{lazy})" for role in NAMES}
            parts |= {"{seed}": f"(?P<seed>{seed})", "*": f"[^/]*{lazy}", "**/": "(?:.*/)?"}
            yield re.compile("".join(parts.get(piece) or re.escape(piece) for piece in self._pieces), re.IGNORECASE)


def guess(folder: PurePosixPath, env: str | None) -> dict[str, str]:
    """CleanRL writes `env__arm__seed__time`. Otherwise a last number is the seed, and all but `env` is the arm."""
    if match := _CLEANRL.fullmatch(str(folder)):
        return dict(zip(("env", "arm", "seed"), filter(None, match.groups()), strict=True))
    rest, names = str(folder), {}
    for spelling in (env, env.replace("/", "-"), env.replace("/", "_")) if env else ():
        rest = re.sub(re.escape(spelling), "", rest, flags=re.IGNORECASE)
    if seed := _TRAILING_SEED.search(rest):
        rest, names["seed"] = rest[: seed.start()], seed[1]
    parts = [part.strip("-_ .") for part in rest.split("/")]
    return names | {"arm": "/".join(filter(None, parts)) or "unnamed"}
