"""The ids of generated cases. One holds all that is needed to draw its graph again."""

import re
from collections.abc import Sequence

from opdiff.core.case import CaseInfo, Source
from opdiff.core.target import QUANTIZED_MODES
from opdiff.fuzz.dialect import FRAMEWORKS, dialect_of

_ID = re.compile(
    rf"fuzz/(?P<framework>{'|'.join(FRAMEWORKS)})\[seed=(?P<seed>\d{{1,20}}),case=(?P<case>\d{{1,12}}),"
    rf"(?:like=(?P<like>\w+),)?(?:quantize=(?P<quantize>{'|'.join(QUANTIZED_MODES)}),)?"
    r"graph=(?P<graph>\w{3,63})\]",
    re.ASCII,
)


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def fields_of(identity: str) -> dict[str, str]:
    found = _ID.fullmatch(identity)
    assert found
    return found.groupdict("")


def info_of(identity: str) -> CaseInfo:
    fields = fields_of(identity)
    params = {"quantize": fields["quantize"]} if fields["quantize"] else {}
    own, suite = dialect_of(fields["framework"]), identity.partition("[")[0]
    options = tuple(params.values())
    return CaseInfo(
        identity, suite, (own.format,), params=params, options=options, has_answers=own.has_answers
    )


def source(ids: Sequence[str], arguments: Sequence[str] = ()) -> Source:
    """`arguments` name the models of cases that were drawn like some."""
    return Source("opdiff.fuzz.cases:load", " ".join(ids), tuple(arguments), plain=True, light=True)
