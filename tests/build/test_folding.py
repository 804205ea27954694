"""Linkers join functions: rightly those with equal code, and wrongly those with equal names."""

import pytest

from pyffiops import LoadError, load

pytestmark = pytest.mark.posix


def kernel(project, device, linkage, value):
    declaration = 'PFO_OP(f, "() -> (y: int)");' * (device == "cpu")
    text = f"""
        #include <pyffiops.hpp>
        {declaration}
        {linkage} void f(int64_t &y) {{ y = {value}; }}
        PFO_KERNELS(f, {device}, f);
    """
    return project.write(f"{device}.cpp", text)


def test_kernels_with_equal_code_may_be_folded(project):
    project.tool("ld.lld")
    sources = [kernel(project, device, "static", 7) for device in ("cpu", "other")]
    flags = {"extra_cflags": "-ffunction-sections -fdata-sections -fuse-ld=lld"}
    assert load("m", sources, extra_ldflags="-Wl,--icf=all", **flags).f() == 7


def test_kernels_that_were_merged_by_name_are_refused(project):
    sources = [kernel(project, "cpu", "inline", 1), kernel(project, "other", "inline", 2)]
    with pytest.raises(LoadError, match="one function is registered for both cpu and other"):
        load("m", sources)
