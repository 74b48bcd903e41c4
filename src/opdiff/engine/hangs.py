"""The cases that timed out in earlier runs. They run again every time, but last and in no pack."""

from opdiff.core.result import Result, Verdict
from opdiff.core.target import Target
from opdiff.engine import cache
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef

_KEY = "hangs"
_MOST = 1000


class Hangs:
    def __init__(self, settings: Settings) -> None:
        self._kept = settings.cache
        self._names = dict.fromkeys((settings.cache and cache.get(cache.CASES, _KEY)) or ())

    def __bool__(self) -> bool:
        return bool(self._names)

    def has(self, case: CaseRef, target: Target) -> bool:
        return cache.key_of(case.info.id, str(target)) in self._names

    def learn(self, result: Result) -> None:
        hung = result.verdict is Verdict.TIMEOUT
        if self._kept and (hung or self._names):
            name = cache.key_of(result.case, result.target)
            if hung != (name in self._names):
                self._names.update({name: None}) if hung else self._names.pop(name)
                cache.put(cache.CASES, _KEY, list(self._names)[-_MOST:])
