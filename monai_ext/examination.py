"""Whose eye a scan shows and when it was taken, so that visits can be compared safely."""

import datetime
import re
from dataclasses import dataclass

# What anonymisers and converters write for nobody in particular, in the form of `_plain`.
NOBODY = re.compile(r"(ANON(YMOUS|YMI[SZ]ED)?|UNKNOWN|NONE|NA|REMOVED|PATIENT|X|\s)*")


@dataclass(frozen=True, repr=False)
class Examination:
    """What a scan's header says of the patient and the day. It must never be written or logged."""

    patient_id: str | None = None
    name: str | None = None
    birth_date: str | None = None
    date: datetime.date | None = None

    def is_same_patient(self, other: Examination) -> bool | None:
        """Go by the first of ID, name and birth date that both state; ``None`` if that is none."""
        for ours, theirs in zip(self._identifiers(), other._identifiers(), strict=True):
            if ours and theirs:
                return ours == theirs
        return None

    def is_later(self, other: Examination) -> bool | None:
        """Whether this was on a later day than `other`; ``None`` unless both state one."""
        return self.date > other.date if self.date and other.date else None

    def _identifiers(self) -> tuple[str, str, str]:
        # Formats differ in whether the family name comes first.
        name = " ".join(sorted(_plain(self.name).split()))
        birth_date = re.sub(r"\D", "", self.birth_date or "")
        return _plain(self.patient_id).replace(" ", "").lstrip("0"), name, birth_date


def _plain(identifier: str | None) -> str:
    """An identifier without its punctuation and letter case, or ``""`` for a placeholder."""
    words = " ".join(re.findall(r"[^\W_]+", (identifier or "").upper()))
    return "" if NOBODY.fullmatch(words.replace("N A", "NA")) else words
