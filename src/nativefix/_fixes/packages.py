"""Commands that change the packages of an environment."""

from __future__ import annotations

from fnmatch import fnmatch
from typing import TYPE_CHECKING

from nativefix._core.catalog import identify
from nativefix._core.installers import UV_BACKENDS, InstallerCommands
from nativefix._fixes.torch_builds import choose_build, is_published
from nativefix._model.actions import Package, RequireLibrary, RequireTorch
from nativefix._model.frozen import frozen
from nativefix._stacks.torch import index as torch_index

if TYPE_CHECKING:
    from nativefix._environment.discover import Environment
    from nativefix._environment.distributions import Distribution

_PARTNERS = ("torchvision", "torchaudio")


@frozen
class PackageCommands:
    """Each method gives None where nothing that could be installed would help."""

    installer: InstallerCommands
    environment: Environment | None

    def reinstall(self, name: str, version: str | None, *flags: str) -> str | None:
        installed, version = self._installed(name), (version or "").partition("+")[0]
        if installed and installed.installer == "conda" and self._uses_conda:
            assert self.environment
            is_split = any(self.environment.python.prefix.glob("conda-meta/libtorch-[0-9]*.json"))
            names = ["pytorch", *["libtorch"] * is_split] if name == "torch" else [name]
            specs = (each + (version and f"={version}") for each in names)
            return self.installer.conda("install", "--force-reinstall", *specs)
        if name == "torch" and not is_published(version):
            return None
        words = ("--force-reinstall", *flags, "--no-deps", name + (version and f"=={version}"))
        return self.installer.install(*words, backend=self._backend_of(name))

    def torch(self, wanted: RequireTorch) -> str | None:
        if self._uses_conda:
            name = "pytorch-gpu" if wanted.cuda else "pytorch"
            cuda = [f"cuda-version={wanted.cuda}"] if wanted.cuda else []
            spec = name + (wanted.version and f"={wanted.version}")
            return self.installer.conda("install", spec, *cuda)
        python = self.environment.python.version[1] if self.environment else None
        build = choose_build(wanted, python, cuda_on_pypi=not self.installer.shell.windows)
        if build is None:
            return None
        # Another build of the same version would count as meeting the requirement.
        installed = self._torch_version()
        is_met = installed and fnmatch(installed, build.version or "*")
        if is_met and build.backend and build.backend == self._backend_of("torch"):
            return None  # It is the build that is installed.
        # uv can leave torch's requirements alone, which other packages may have pinned.
        again = ["--reinstall-package", "torch"] if build.backend else ["--force-reinstall"]
        force = again if is_met else []
        requirement = "torch" + (build.version and f"=={build.version}")
        return self.installer.install(*force, requirement, backend=build.backend)

    def torch_for_gpu(self) -> str:
        if self._uses_conda:
            return self.installer.conda("install", "pytorch-gpu")
        words = ("--upgrade", "--reinstall-package", "torch", "torch")
        return self.installer.install(*words, backend="auto")

    def library(self, wanted: RequireLibrary) -> str | None:
        """The version that torch pins wins over any other of that name."""
        identity = identify(wanted.name)
        requirement = identity and identity.requirement(wanted.cuda)
        if not (identity and requirement):
            return None
        if self._uses_conda:
            name = identity.library.conda_package
            return self.installer.conda("install", name, f"cuda-version={wanted.cuda}")
        name = identity.library.pip_package(wanted.cuda) or ""
        torch, pins = self._installed("torch"), self._torch_pins()
        pinned = f"{name}{pins[name]}" if name in pins else None
        if installed := self._installed(name):
            again = pinned or f"{name}=={installed.version}"
            return self.installer.install("--force-reinstall", "--no-deps", again)
        brings_cuda = any(each.startswith(("nvidia-", "cuda-toolkit")) for each in pins)
        if torch and wanted.for_torch and brings_cuda:
            # torch stays as it is, and brings what it lacks.
            return self.installer.install(f"torch=={torch.version}")
        return self.installer.install(pinned or requirement)

    def partner(self, package: Package) -> str | None:
        """Install the torchvision or torchaudio that was published with this very torch."""
        name = package.name
        release = torch_index.release(self._torch_version()) if name in _PARTNERS else None
        partner = getattr(release, name) if release else None
        if not (partner and package.version) or self._uses_conda:  # No wheel is for conda's torch.
            return None
        backend = self._backend_of(name)
        if partner != package.version.partition("+")[0]:
            return self.installer.install(f"{name}=={partner}", backend=backend)
        return self.reinstall(name, partner) if backend or "+" in package.version else None

    def _backend_of(self, name: str) -> str | None:
        """The default index would put its own build in the place of one like +cpu or +cu126."""
        torch = self._installed("torch") if name in ("torch", *_PARTNERS) else None
        label = torch.version.partition("+")[2] if torch else ""
        return label if label in UV_BACKENDS or label.startswith(("cu1", "rocm")) else None

    def _torch_version(self) -> str:
        torch = self._installed("torch")
        return torch.version.partition("+")[0] if torch else ""

    def _torch_pins(self) -> dict[str, str]:
        if (torch := self._installed("torch")) is None:
            return {}
        from packaging.utils import canonicalize_name  # Slow, and needless for a log alone.

        return {canonicalize_name(each.name): str(each.specifier) for each in torch.requires}

    def _installed(self, name: str) -> Distribution | None:
        return self.environment.distributions.get(name) if self.environment else None

    @property
    def _uses_conda(self) -> bool:
        return self.environment is not None and self.environment.installer == "conda"
