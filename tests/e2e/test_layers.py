"""Dependencies between the source folders run one way."""

import collections
import graphlib
import re

from harness import ROOT

TOPS = ("common", "config", "daemon", "hooks", "metrics", "worker")


def includes():
    found = collections.defaultdict(set)
    for file in (file for top in TOPS for file in (ROOT / top).rglob("*.[ch]*")):
        folder = str(file.parent.relative_to(ROOT))
        found[folder] |= set(re.findall(r'#include "(.*)/', file.read_text(errors="replace")))
        found[folder].discard(folder)
    return found


def test_no_folder_depends_on_itself_by_way_of_others():
    order = list(graphlib.TopologicalSorter(includes()).static_order())
    assert order.index("common") < order.index("daemon/job") < order.index("daemon/commands")


def test_what_is_built_for_a_users_torch_needs_nothing_of_the_daemon():
    for folder, used in includes().items():
        if folder.startswith(("hooks", "worker", "metrics/record", "metrics/meter")):
            assert not [u for u in used if u.startswith(("daemon", "config", "metrics/export"))]
