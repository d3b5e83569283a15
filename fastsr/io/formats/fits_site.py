"""The cards of a FITS header that say where the observer was, which for an amateur is at home."""

import re
from typing import Any

COMMENTARY = ("COMMENT", "HISTORY", "")

_WHOSE = r"(SITE|OBS|GEO|GPS|TEL)[-_]?"
_COORDINATES = (
    r"OBSGEO-?[XYZBLH]"  # the standard's; capture programs and observatories have their own
    rf"|({_WHOSE})?(LAT(I|IT|ITU|ITUDE?)?|LON(G|GI|GITUDE?)?)([-_]?OBS)?"
)
_HEIGHT = rf"({_WHOSE})?(ALT(IT|ITUDE)?|EL(EV|EVAT|EVATIO|EVATION)?)([-_]?OBS)?"
_NAMES = r"SITE.*|OBS[-_]?(SITE|LOC)|OBSERVAT(ORY)?|LOCATION|ADDRESS|CITY|STATE|COUNTRY|GPS[-_]?POS"
# With the time and the place on the sky, these give the site as well.
_HORIZON = (
    r"(CENT|OBJCT|OBJ|TEL|MOUNT|MNT|DOME|SUN|MOON)?[-_]?(ALT|EL|AZ(IM|IMUTH)?|HA|ZD)([-_]?(OBS|START|END))?"
    r"|L?ST([-_]?(OBS|START|END))?|LMST|SIDTIME|SIDER[EI]AL|HOURANG(LE)?|ZENDIST|ZANGLE|PARANG(LE)?"
)
_KEYWORD = re.compile(rf"(.* )?({_COORDINATES}|{_HEIGHT}|{_NAMES}|{_HORIZON})", re.IGNORECASE)  # also after HIERARCH
_QUOTED = re.compile(rf"\b({_COORDINATES})\b[ =:'\"]+[-+NSEW ]*\d", re.IGNORECASE)


def remove(header: Any) -> bool:
    """Remove the site from a header, with any comment or history that quotes it, and tell whether it had one."""
    found = [number for number, card in enumerate(header.cards) if _tells(card)]
    for number in reversed(found):
        del header[number]
    return bool(found)


def _tells(card: Any) -> bool:
    return bool(_KEYWORD.fullmatch(card.keyword) or (card.keyword in COMMENTARY and _QUOTED.search(str(card.value))))
