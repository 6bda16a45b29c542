"""`doctor --import`, and the failing imports that reading alone can tell."""

import pytest

from helpers.cache import no_torch
from helpers.elf import extension
from helpers.run import nativefix
from nativefix._commands.doctor.imports.runner import try_imports
from nativefix._environment.discover import discover

pytestmark = pytest.mark.slow

CRASH = "__attribute__((constructor)) static void crash() { *(volatile int *)0 = 1; }"
ASKS = "from importlib import util\ndef has():\n    return util.find_spec('kernels') is not None\n"


def test_a_crash_becomes_a_finding(site):
    site.package(CRASH, links=[site.torch(cuda=None)])
    site.write("torch/version.py", "__version__ = '2.14.1'\ncuda = None\nhip = None\n")
    with (site.folder / "torch/__init__.py").open("a") as stream:
        stream.write("from . import version\nclass cuda:\n    is_available = bool\n")
    plain = nativefix("doctor", "--python", no_torch(), env={"PYTHONPATH": site.folder})
    assert plain.returncode == 0
    assert "--import" in plain.stdout
    assert site.verdict("--import") == ["import-failed"]
    assert site.report["findings"][0]["message"] == "`import demo` crashes: Segmentation fault"
    assert [each["status"] for each in site.report["packages"]] == ["cpu-only", "broken"]


@pytest.mark.parametrize(("beside", "fails"), [("_version.py", True), ("api.py", False)])
def test_a_package_that_is_only_a_shell_around_another(site, beside, fails):  # cuda-core 0.3
    site.write("demo/__init__.py", "# A comment.\n\n__version__ = '1.0'\n")
    site.write(f"demo/{beside}")
    site.write("demo/experimental/__init__.py", "from . import ext")
    extension(site.folder / "demo/experimental", "ext", CRASH)
    site.record("demo-cu12", site.folder.glob("demo/**/*"))
    assert site.run("import demo.experimental").returncode
    assert site.nativefix("doctor", "--import")[0] == fails


def test_every_way_to_end(site):
    codes = {
        "sound": "import sys; print('Error: nothing', file=sys.stderr)",
        "hangs": "import time; time.sleep(600)",
        "exits": "raise SystemExit(0)",
        "raises": "raise ValueError('no \\udcff')",
    }
    for name, code in codes.items():
        site.record(name, [site.write(f"{name}/__init__.py", code)])
    environment = discover(no_torch(), {"PYTHONPATH": str(site.folder)})
    sound, hangs, exits, raises = try_imports(environment, list(codes), time_limit=3)
    assert (sound.outcome, sound.finding) == ("passed", None)
    assert "did not end in 3 seconds" in hangs.finding.message
    assert "ends the process" in exits.finding.message
    assert raises.finding.evidence[0].startswith("ValueError: no")


@pytest.mark.parametrize(
    ("code", "is_replaced"),
    [
        ("import os; os.makedirs('/proc/none/cache')", False),
        ("import os; os.environ['DEMO_HOME']", False),
        ("open(__path__[0] + '/kernels.json')", True),
        ("raise AttributeError('no attribute')", True),
    ],
)
def test_another_build_is_advised_only_where_it_may_help(site, code, is_replaced):
    site.record("demo", [site.write("demo/__init__.py", code)])
    assert site.verdict("--import", "demo") == ["import-failed"]
    assert ("nativefix" in site.report["findings"][0]["remedy"]) == is_replaced


def test_a_bare_extension_is_imported_after_torch(site):
    module = extension(site.folder, "bare_ops", links=[site.torch()])
    site.record("bare", [module])
    assert site.run("import bare_ops").returncode == 1
    environment = discover(no_torch(), {"PYTHONPATH": str(site.folder)})
    assert try_imports(environment, ["bare"])[0].outcome == "passed"


@pytest.mark.parametrize(
    ("code", "kernels", "fails"),
    [
        ("from kernels.ops import x", "", True),
        ("import kernels.language.gone", "", True),
        (f"{ASKS}if not has():\n    pass\nelse:\n    from kernels.ops.model import x", "", True),
        (f"{ASKS}if not has():\n    from kernels.ops import x", "", False),
        ("import kernels.language", "", False),
        ("try:\n    import kernels.ops\nexcept ImportError:\n    pass", "", False),
        ("import kernels\nif kernels.OLD:\n    import kernels.ops", "OLD = False", False),
        ("def later():\n    import kernels.ops", "", False),
        ('"""\nimport kernels.ops\n"""', "", False),
        ("import kernels.ops", "import sys\nsys.modules[__name__ + '.o' + 'ps'] = sys", False),
        ("import sys\nsys.modules['kernels.ops'] = sys\nimport kernels.ops", "", False),
    ],
)
def test_a_submodule_that_the_installed_release_lacks(site, code, kernels, fails):
    site.write("kernels/__init__.py", kernels)
    site.write("kernels/language/__init__.py")
    site.write("demo/unused.py", "import kernels.ops")
    site.write("demo/part.py", code)
    site.package(init="from . import part")
    assert site.verdict("demo") == ["import-failed"] * fails
