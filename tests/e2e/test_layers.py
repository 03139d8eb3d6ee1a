"""The source folders form layers: each is a CMake target, and dependencies run one way."""

import collections
import graphlib
import itertools
import re
import shutil
import subprocess

from harness import ROOT, some

TOPS = ("comm", "common", "config", "daemon", "helpers", "hooks", "metrics", "protocol", "worker")

# From the bottom. A folder may include only folders of earlier rows.
WORKER_LAYERS = [
    ["common"],
    ["protocol"],
    ["comm/kernels", "metrics/record", "worker/agreement", "worker/bootstrap"],
    ["comm/transport", "metrics/meter"],
    ["comm/compat", "comm/tensor"],
    ["comm/compress", "comm/sparse"],
    ["comm/rpc"],
    ["comm/c10d", "helpers/param_server", "helpers/store_proxy"],
    ["hooks"],
    ["worker/runtime"],
    ["worker/attach"],
    ["worker/api", "worker/native", "worker/trainer"],
]


def sources():
    """Yields the folder and the text of each C++ file, but for the stand-ins for Gloo's headers."""
    for file in (file for top in TOPS for file in (ROOT / top).rglob("*.[ch]*")):
        folder = str(file.parent.relative_to(ROOT))
        is_ours = not folder.startswith(("comm/compat/include", "config/examples"))
        if is_ours and file.suffix in (".cpp", ".hpp", ".h"):
            yield folder, file.read_text()


def includes():
    """Maps each folder to the others that it includes. include/ddpd is public, and open to all."""
    found = collections.defaultdict(set)
    for folder, text in sources():
        found[folder] |= set(re.findall(r'#include "(.*)/', text)) - {folder, "ddpd"}
    return found


def folders_that_use(pattern):
    return {folder for folder, text in sources() if re.search(pattern, re.sub("//.*", "", text))}


def test_no_folder_depends_on_itself_by_way_of_others():
    order = list(graphlib.TopologicalSorter(includes()).static_order())
    assert order.index("common") < order.index("daemon/job") < order.index("daemon/cli")


def test_each_folder_of_the_worker_includes_only_lower_layers():
    found = includes()
    lower = set()
    for layer in WORKER_LAYERS:
        for folder in layer:
            assert folder in found
            assert found[folder] <= lower, folder
        lower.update(layer)
    assert {folder for folder in found if folder.startswith(("comm/", "hooks", "worker"))} <= lower


def test_the_daemon_includes_nothing_of_the_worker():
    daemon = ("config", "daemon", "helpers/keeper", "metrics/export")
    used = some(u for folder, uses in includes().items() if folder.startswith(daemon) for u in uses)
    assert not [u for u in used if u.startswith(("comm/", "hooks", "worker", "metrics/meter"))]


def test_only_the_adapters_know_of_ddps_reducer_and_its_buckets():
    adapters = {"worker/attach", "worker/api", "worker/native"}
    assert folders_that_use(r"\bc10d::Reducer\b") == {"comm/compat", *adapters}
    assert folders_that_use(r"\bGradBucket\b") == {"worker/attach"}
    assert folders_that_use(r"\bBucket\b") & set(itertools.chain(*WORKER_LAYERS)) == {
        "hooks",
        "worker/runtime",
        "worker/attach",
    }


def test_each_source_folder_is_a_cmake_target():
    for folder in some(includes()):
        path = ROOT / folder
        lists = (place / "CMakeLists.txt" for place in (path, path.parent))
        text = "".join(file.read_text() for file in lists if file.exists())
        defines = r"(ddpd_add_(worker_)?folder\(|add_(library|executable)\(ddpd[-_])"
        assert re.search(rf"{defines}{path.name}\b", text), folder


def test_a_change_to_the_protocol_fails_the_build_until_python_has_it_too(tmp_path):
    generated = "worker/python/ddpd/_protocol.py"
    for folder in ("cmake", "protocol", "worker/python"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def generator(*options):
        command = ["cmake", *options, "-P", tmp_path / "cmake/PythonProtocol.cmake"]
        return subprocess.run(command, capture_output=True).returncode

    assert generator("-DCHECK=ON") == 0
    header = tmp_path / "protocol/progress.hpp"
    header.write_text(header.read_text().replace("kNone, ", "kNone, kNewSource, "))
    assert generator("-DCHECK=ON") != 0
    assert generator() == generator("-DCHECK=ON") == 0
    assert "NEW_SOURCE = 1\n    GRADIENTS = 2\n" in (tmp_path / generated).read_text()


def test_python_spells_out_the_daemons_variables_only_where_it_may_import_nothing():
    def variables_in(file):
        return set(re.findall(r'"(DDPD_\w+)"', file.read_text()))

    daemons = variables_in(ROOT / "protocol/variables.hpp")
    for file in some((ROOT / "worker/python").rglob("*.py")):
        if file.name in ("_protocol.py", "sitecustomize.py", "courier.py"):
            assert set(some(variables_in(file))) <= daemons, file
        else:
            assert not variables_in(file) & daemons, file
