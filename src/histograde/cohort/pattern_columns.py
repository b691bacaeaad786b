"""Stop a column of primary Gleason patterns from being read as grade groups."""

import re
from collections import Counter
from collections.abc import Sequence

from histograde.cohort import columns as usual
from histograde.cohort.cells import MISSING_VALUES, header_key
from histograde.cohort.table import Table
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log
from histograde.scales import gleason
from histograde.scales.scale import Scale
from histograde.scales.spelling import spelling_key

# A few slips, or an old score's pattern 2, do not make a column one of grade groups.
_NEARLY_ALL, _MOST = 0.9, 0.5
_SAYS_SECONDARY = re.compile(r"second|sekund|secund|minor|2nd|^sec")
_OTHER_ROLES = re.compile(rf"{usual.SLIDE.role}|{usual.PATIENT.role}|{usual.DATASET.role}|{usual.MPP.role}|rater .*")


def check_not_patterns(table: Table, scale: Scale, names: Sequence[str], is_asked_for: bool) -> None:
    """Refuse grade columns that hold only 3, 4 and 5 beside another such column. Only warn if the user named them."""
    counts = table.categorical_columns()
    # Grade groups or full scores in another column would contradict patterns. Sums may not: 3 beside 7 is also GG3.
    if any(gleason.names_groups(name) or any("+" in text for text in counts.get(name, ())) for name in names[1:]):
        return
    name = names[0]
    own_share = 0.0 if gleason.names_groups(name) else _share_of_patterns(counts.get(name, Counter()), scale)
    taken = {*names, *(name for role, name in table.found.items() if _OTHER_ROLES.fullmatch(role))}
    shares = {name: _share_of_patterns(values, scale) for name, values in counts.items() if name not in taken}
    partners = [name for name, share in shares.items() if share >= _MOST and not gleason.names_groups(name)]
    # With no heading of its own, the next column lies under the same heading as the grade.
    headless = f"column {table.store.positions.get(name, -2) + 2}"
    likely = [name for name in partners if name == headless or _SAYS_SECONDARY.search(header_key(name))]
    if not (likely and len(partners) == 1 and own_share >= _MOST):
        likely = [name for name in (*likely, *partners) if min(own_share, shares[name]) >= _NEARLY_ALL]
    if not likely:
        return
    other = likely[0]
    has_heading = other in table.header
    partner = f"column '{other}'" if has_heading else f"{other}, which has no heading,"
    doubt = (
        f"{table.path.name}: column '{name}' and {partner} both hold the numbers 3 to 5, so they "
        "may be the primary and the secondary Gleason pattern."
    )
    if is_asked_for and other != headless:
        if len(partners) == 1:
            log.warning("%s '%s' is read as grade groups, as asked.", doubt, name)
        return
    if has_heading and table.found.get("predicted grade") != name:
        advice = f'If they are, give --label "{name},{other}". If \'{name}\' holds grade groups, give --label "{name}".'
    else:
        advice = (
            "If they are, write each score in one cell, as in 3+4, or in a label table head them 'primary' and "
            f"'secondary'. If '{name}' holds grade groups, write them as GG3, GG4 and GG5."
        )
    raise HistogradeError(f"{doubt} {advice}")


def _share_of_patterns(counts: Counter[str], scale: Scale) -> float:
    """Return the share of the cells that could be pattern 3, 4 or 5, among those that are neither empty nor benign."""
    patterns = others = 0
    for text, count in counts.items():
        key = spelling_key(text)
        if re.fullmatch(r"(?:gleason)?(?:pattern|gp|g|p)?[345]", key):
            patterns += count
        elif key not in ("0", "-", *MISSING_VALUES) and not (scale.is_spelling(text) and scale.read(text).grade == 0):
            others += count
    return patterns / max(patterns + others, 1)
