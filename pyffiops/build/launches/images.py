"""The GPU code of one build, and the architectures that it is for."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyffiops.build.steps import BuildContext
from pyffiops.build.toolchain import Toolchain
from pyffiops.devices.cuda import GPU, architectures, survey
from pyffiops.devices.cuda.architectures import Architecture
from pyffiops.loading.launches import GpuImage

ANY_LATER = 9999


class Build:
    def __init__(self, context: BuildContext, toolchain: Toolchain) -> None:
        self.context, self.toolchain, self.options = context, toolchain, toolchain.options
        self.images: list[GpuImage] = []
        self.snapshots: list[dict[str, object]] = []
        """Of the files that were read."""
        self._capabilities: list[int] | None = None

    def add(self, image: GpuImage) -> int:
        """Return the number by which launches refer to it."""
        known = [each.data for each in self.images]
        if image.data not in known:
            self.images.append(image)
        return known.index(image.data) if image.data in known else len(known)

    def architectures(self, supported: Sequence[Architecture], compiler: str) -> list[Architecture]:
        """Choose as a build with nvcc does."""
        options, notes = self.options.for_gpu(GPU), list[str]()
        if architectures.in_flags(options.flags) and not options.archs:
            flags = " ".join(options.flags)
            named = re.findall(r"\bsm_\d+[af]?", flags) + re.findall(
                r"(?<!arch=)compute_\w+", flags
            )
            named = named or re.findall(r"compute_\w+|\ball(?:-major)?\b", flags)
            options = options._replace(archs=";".join(named))
        chosen = architectures.requested(options, supported, notes, compiler)
        if not chosen:
            if self._capabilities is None:
                found = survey.survey_here() or survey.survey()
                self._capabilities = [capability for _, capability in found.gpus]
            self.toolchain.asked_gpus = True
            chosen = architectures.for_gpus(self._capabilities, options, supported, notes, compiler)
        self.toolchain.notes += [note for note in notes if note not in self.toolchain.notes]
        return chosen


def cubin_image(data: bytes, architecture: Architecture, release: int) -> GpuImage:
    number = architecture.number
    highest = number if architecture.suffix == "a" else number // 10 * 10 + 9
    title = str(Architecture(number, architecture.suffix))
    return GpuImage(data, title, number, highest, release)


def ptx_image(text: str, architecture: Architecture) -> GpuImage:
    """The driver tells by itself whether it is too old for PTX."""
    image = cubin_image(text.encode(errors="surrogateescape"), architecture, 0)
    highest = image.highest if architecture.suffix else ANY_LATER
    return GpuImage(image.data, f"{image.title} as PTX", image.lowest, highest, 0)


def best_first(image: GpuImage) -> tuple[bool, int, int]:
    return image.title.endswith("PTX"), -image.lowest, image.highest
