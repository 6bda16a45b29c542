"""The commands for an absent dependency, where running them could bring or change torch."""

import sys

import pytest

from helpers.conda import conda_prefix
from helpers.patients import Patient
from helpers.run import codes, nativefix_json, run
from helpers.wheel import make_wheel

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("installer", ["pip", "uv"])]


def follow_advice(patient):
    """Run the first command that doctor prints for demo, which must cure it. Return the command."""
    doctor = ("doctor", "--python", patient.python, "demo")
    assert patient.version_of("demo") is None
    _, report = nativefix_json(*doctor, env=patient.variables)
    assert codes(report) == ["import-failed"]
    command = report["findings"][0]["remedy"].splitlines()[1]
    consent = " --yes" if " fix " in command else ""
    run("sh", "-c", command + consent, env=patient.variables, check=True)
    assert patient.version_of("demo")
    assert nativefix_json(*doctor, env=patient.variables)[0] == 0
    return command


def publish_for_each_torch(patient, name):
    """Its latest release would replace torch 2.13.0."""
    for version, torch in {"0.28.0": "2.13.0", "0.29.1": "2.14.1"}.items():
        patient.torch(torch)
        patient.publish(name, version, torch=torch, requires=[f"torch=={torch}"])


@pytest.mark.parametrize("other", ["kernels", "torchvision"])
def test_the_installed_torch_stays(tmp_path, installer, other):
    patient = Patient(tmp_path, installer)
    publish_for_each_torch(patient, other)
    demo = patient.publish("demo", "1.0", torch="2.13.0", requires=[other], code=f"import {other}")
    patient.install(demo, patient.torch("2.13.0"))
    assert (" fix " in follow_advice(patient)) == (other == "torchvision")
    assert patient.version_of(other) == "0.28.0"


@pytest.mark.parametrize("by_fix", [False, True])
@pytest.mark.parametrize("wanted", ["torch==2.13.0", "torch<2.14"])
def test_an_absent_torch_comes_first_and_stays(tmp_path, installer, wanted, by_fix):
    patient = Patient(tmp_path, installer, base=sys.executable)
    publish_for_each_torch(patient, "kernels")
    code = "import kernels, torch; assert kernels.VERSION == '0.28.0'"
    requires = ["kernels", wanted]
    patient.install(patient.publish("demo", "1.0", torch=None, requires=requires, code=code))
    if by_fix:
        result = patient.fix_text("--yes", "demo")
        assert result.returncode == 0, result.stdout
    else:
        follow_advice(patient)
    assert patient.version_of("demo")


def test_a_module_that_python_has_dropped(tmp_path, installer):
    base = conda_prefix("python-3.13t", "python 3.13.* *_cp313t") / "bin/python"
    patient = Patient(tmp_path, installer, base=base)

    def release(version, code):
        files = {"demo/__init__.py": f"VERSION = {version!r}\n{code}"}
        return make_wheel(patient.index, files, "demo", version, "py3-none-any")

    patient.install(release("1.0", "import imghdr"))
    release("2.0", "")
    follow_advice(patient)
    assert patient.version_of("demo") == "2.0"
