"""Choosing the NVIDIA architectures to build for."""

import importlib.util
import re
from pathlib import Path

import pytest

from pyffiops import BuildError
from pyffiops.devices import cuda
from pyffiops.devices.cuda import architectures
from pyffiops.devices.gpus import GpuOptions

# What `nvcc --list-gpu-code` prints, from 7.0 on.
CUDA_11_5 = architectures.supported_by((11, 5), (70, 72, 75, 80, 86, 87))
CUDA_11_8 = architectures.supported_by((11, 8), (70, 72, 75, 80, 86, 87, 89, 90))
CUDA_12_4 = architectures.supported_by((12, 4), (70, 72, 75, 80, 86, 87, 89, 90))
CUDA_12_8 = architectures.supported_by((12, 8), (70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120))
CUDA_13_0 = architectures.supported_by((13, 0), (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120))
WITH_HOPPER = "7.5;8.0+PTX;9.0a"


def listed(chosen):
    return ";".join(map(str, chosen))


def requested(option="", supported=CUDA_12_4, default="", notes=None):
    options = GpuOptions(archs=option, default_archs=default)
    return listed(architectures.requested(options, supported, [] if notes is None else notes))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("8.0;9.0+PTX", "8.0;9.0+PTX"),
        ("80,90", "8.0;9.0"),
        (" 9.0a  8.6 + ptx ; 8.6;", "8.6+PTX;9.0a"),
        ("sm_100f, 120, compute_75", "7.5+PTX;10.0f;12.0"),
        ("Ampere Hopper", "8.0;8.6+PTX;9.0+PTX"),
        ("Kepler+Tesla Maxwell+Tegra;Volta+Tegra Rubin", "3.7;5.3;7.2;10.7+PTX"),
        ("Ampere+Tegra;Blackwell+Tegra", "8.7;10.1"),
        ("Ampere+Tegra+PTX 8.6(8.0)", "8.6;8.7+PTX"),
        ("All", "7.0;7.5;8.0;8.6;8.9;9.0;10.0;12.0+PTX"),
        ("Common", "7.0;8.0;9.0;10.0;12.0+PTX"),
    ],
)
def test_architecture_lists(text, meaning):
    assert listed(architectures.parse(text, "it", CUDA_12_8)) == meaning


@pytest.mark.parametrize("text", ["9", "8.0.1", "gfx90a", "9.0+SASS", "-8.0", "9.0b"])
def test_a_malformed_architecture_is_named(text):
    with pytest.raises(BuildError, match="cuda_archs holds"):
        architectures.parse(text, "cuda_archs")


def test_the_option_comes_before_each_variable_in_turn(project, monkeypatch):
    for name, value in zip(cuda.GPU.arch_variables, ("8.0", "8.6", "8.9"), strict=True):
        monkeypatch.setenv(name, value)
    assert requested("9.0") == "9.0"
    for name, value in zip(cuda.GPU.arch_variables, ("8.0", "8.6", "8.9"), strict=True):
        assert requested() == value
        monkeypatch.setenv(name, "")
    assert requested() == requested("native") == requested("Auto") == ""


def test_what_nvcc_lacks_is_an_error_but_dropped_from_torchs_variable(project, monkeypatch):
    with pytest.raises(BuildError, match="asks for 5.2, but this nvcc builds only for 7.0, 7.2"):
        requested("5.2;8.0")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "5.2 8.0 8.7 9.0a 12.0+PTX")
    notes = []
    assert requested(notes=notes) == "8.0+PTX;8.7;9.0a"
    assert "5.2, 12.0+PTX" in notes[0]
    assert requested(supported=CUDA_11_8) == "8.0+PTX;8.7"


def test_torchs_names_all_mean_something(project):
    """Its builder's own table is the oracle."""
    spec = importlib.util.find_spec("torch") or pytest.skip("needs torch")
    text = Path(spec.origin).with_name("utils").joinpath("cpp_extension.py").read_text()
    names = re.findall(r"\('([A-Z][\w+]+)', '(\d[\d.;]+)(\+PTX)?'\)", text)
    assert len(names) > 10
    for name, numbers, ptx in names:
        ours = architectures.parse(name, "it")
        theirs = [int(number.replace(".", "")) for number in numbers.split(";")]
        assert all(any(each.runs_on(n) for each in ours) for n in theirs), name
        assert any(each.ptx for each in ours) == bool(ptx), name


def test_a_default_with_a_suffix_specialises_only_the_frameworks_lists(project, monkeypatch):
    assert requested("9.0", default=WITH_HOPPER) == "9.0"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
    assert requested(default=WITH_HOPPER) == "8.0;9.0a"
    assert requested(default=WITH_HOPPER, supported=CUDA_11_8) == "8.0;9.0"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Hopper")
    assert requested(default=WITH_HOPPER) == "9.0 as PTX;9.0a"


@pytest.mark.parametrize(
    ("visible", "supported", "default", "chosen", "note"),
    [
        ([], CUDA_12_4, "", "7.5;8.0;9.0+PTX", ""),
        ([], CUDA_11_5, "", "7.5;8.0+PTX", ""),
        ([], CUDA_13_0, "6.0", "7.5+PTX", ""),
        ([90, 80, 90], CUDA_12_4, "", "8.0;9.0+PTX", ""),
        ([120], CUDA_12_4, "", "9.0+PTX", "newer than this nvcc"),
        ([61, 86], CUDA_13_0, "", "8.6+PTX", "too old"),
        # Tegra's code is for Tegra alone.
        ([89], CUDA_11_5, "", "8.6+PTX", ""),
        ([90], CUDA_11_5, "", "8.6+PTX", "newer than this nvcc"),
        ([103], CUDA_12_8, "", "10.0+PTX", ""),
        ([87], CUDA_11_5, "", "8.7+PTX", ""),
        ([110], CUDA_12_8, "", "10.1+PTX", ""),
        ([101], CUDA_12_4, "", "9.0+PTX", "newer than this nvcc"),
        # A plugin with code for one chip's own instructions.
        ([], CUDA_13_0, WITH_HOPPER, WITH_HOPPER, ""),
        ([], CUDA_11_8, WITH_HOPPER, "7.5;8.0+PTX;9.0+PTX", ""),
        ([90], CUDA_13_0, WITH_HOPPER, "9.0a", ""),
        ([89, 90], CUDA_13_0, WITH_HOPPER, "8.9+PTX;9.0a", ""),
        ([90], CUDA_11_8, WITH_HOPPER, "9.0+PTX", ""),
        ([120], CUDA_12_4, WITH_HOPPER, "9.0 as PTX;9.0a", "newer than this nvcc"),
        ([103], CUDA_12_8, "10.0a", "10.0+PTX", ""),
    ],
)
def test_architectures_for_the_visible_gpus(visible, supported, default, chosen, note):
    notes, options = [], GpuOptions(default_archs=default)
    assert listed(architectures.for_gpus(visible, options, supported, notes)) == chosen
    assert len(notes) == bool(note) and note in "".join(notes)
