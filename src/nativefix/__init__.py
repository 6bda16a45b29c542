"""Makes PyTorch's native extensions load, and says why when they cannot.

The names in `__all__` are the whole public API. Each is imported on first use, so that
`import nativefix` costs an application nothing.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing `typing` would take half of the import hook's time.
if TYPE_CHECKING:
    from nativefix._commands.build.api import BuildResult, build
    from nativefix._commands.build.local_matrix import MatrixBuild, build_local_matrix
    from nativefix._commands.build.matrix import Combination, build_matrix
    from nativefix._commands.doctor.api import doctor
    from nativefix._commands.doctor.result import DoctorReport
    from nativefix._commands.explain.api import Explanation, explain
    from nativefix._commands.find import FindResult, find
    from nativefix._commands.fix.api import fix
    from nativefix._commands.fix.result import FixResult
    from nativefix._commands.hook.api import HookStatus, hook_status, install_hook, remove_hook
    from nativefix._commands.hook.vendor import VendoredHook, vendor_hook
    from nativefix._commands.index.api import IndexResult, index
    from nativefix._commands.launch.bundle import BundleResult, bundle
    from nativefix._commands.launch.run import RunResult, run
    from nativefix._commands.libraries import lddtree, needed
    from nativefix._commands.merge.api import MergeResult, merge
    from nativefix._commands.repair.api import RepairResult, repair
    from nativefix._commands.report import Report
    from nativefix._commands.show import show
    from nativefix._commands.slim.api import SlimResult, slim
    from nativefix._commands.triage.api import TriageResult, triage
    from nativefix._commands.verify.api import VerifyResult, verify
    from nativefix._errors import InputError, NativefixError
    from nativefix._model.findings import Finding
    from nativefix._runtime.freezing import gpu_include_files
    from nativefix._runtime.hook import install, uninstall
    from nativefix._runtime.preload import Preloaded, preload

__all__ = [
    "BuildResult",
    "BundleResult",
    "Combination",
    "DoctorReport",
    "Explanation",
    "FindResult",
    "Finding",
    "FixResult",
    "HookStatus",
    "IndexResult",
    "InputError",
    "MatrixBuild",
    "MergeResult",
    "NativefixError",
    "Preloaded",
    "RepairResult",
    "Report",
    "RunResult",
    "SlimResult",
    "TriageResult",
    "VendoredHook",
    "VerifyResult",
    "build",
    "build_local_matrix",
    "build_matrix",
    "bundle",
    "doctor",
    "explain",
    "find",
    "fix",
    "gpu_include_files",
    "hook_status",
    "index",
    "install",
    "install_hook",
    "lddtree",
    "merge",
    "needed",
    "preload",
    "remove_hook",
    "repair",
    "run",
    "show",
    "slim",
    "triage",
    "uninstall",
    "vendor_hook",
    "verify",
]

_HOMES = {
    "_commands.build.api": ("BuildResult", "build"),
    "_commands.build.local_matrix": ("MatrixBuild", "build_local_matrix"),
    "_commands.build.matrix": ("Combination", "build_matrix"),
    "_commands.report": ("Report",),
    "_commands.doctor.api": ("doctor",),
    "_commands.doctor.result": ("DoctorReport",),
    "_errors": ("InputError", "NativefixError"),
    "_commands.explain.api": ("Explanation", "explain"),
    "_commands.find": ("FindResult", "find"),
    "_commands.hook.api": ("HookStatus", "hook_status", "install_hook", "remove_hook"),
    "_commands.hook.vendor": ("VendoredHook", "vendor_hook"),
    "_commands.fix.api": ("fix",),
    "_commands.fix.result": ("FixResult",),
    "_commands.index.api": ("IndexResult", "index"),
    "_commands.launch.bundle": ("BundleResult", "bundle"),
    "_commands.launch.run": ("RunResult", "run"),
    "_commands.triage.api": ("TriageResult", "triage"),
    "_commands.merge.api": ("MergeResult", "merge"),
    "_model.findings": ("Finding",),
    "_commands.repair.api": ("RepairResult", "repair"),
    "_runtime.freezing": ("gpu_include_files",),
    "_runtime.hook": ("install", "uninstall"),
    "_runtime.preload": ("Preloaded", "preload"),
    "_commands.libraries": ("lddtree", "needed"),
    "_commands.show": ("show",),
    "_commands.slim.api": ("SlimResult", "slim"),
    "_commands.verify.api": ("VerifyResult", "verify"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]
