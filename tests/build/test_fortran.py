"""Fortran's source forms, and routines with large local arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyffiops
from pyffiops import BuildError, load
from pyffiops.build import Plugin

# Each file needs the next, and says so in another way.
CHAIN = {
    "a.f90": """
        integer function first() bind(c)
          use & ! a comment

          ! another
          & :: One, only: k1
          first = k1
        end
    """,
    "b.f90": """
        mod&
        &ule one; us&
        &e, non_intrinsic :: two
          character(*), parameter :: text = '; use one ! &'
          integer, parameter :: k1 = k2 + 1
        end module
    """,
    "c.f": f"""
        C     use one
              MODULE T WO{" " * 55}00000010
              U S E
        * a comment
             &THREE
              INTEGER, PARAMETER :: K2 = K3 + 1
              END MODULE
    """,
    "d.F90": """
        #define NEXT four
        module three
        #if 0
          use one
        #endif
          use NEXT
          integer, parameter :: k3 = k4 + 1
        end module
    """,
    "e.FOR": "C\n\tmodule four\n\tinclude 'uses.inc'\n\tinteger, parameter :: k4 = 1\n\tend\n",
    "f.f90": "submodule (five : &\n middle) leaf\nend submodule\n",
    "g.f90": "submodule (five) middle\nend submodule\n",
    "h.f90": "module five\ninterface\nmodule subroutine s\nend subroutine\nend interface\nend\n",
}
LARGE = """
module counts
  integer :: shared = 3
end module

recursive function total(depth, value, a, b, c, d, e, f, text) result(t) bind(c)
  use counts
  use iso_c_binding
  integer, value :: depth, a, b, c, d, e, f
  real(8), value :: value
  character(kind=c_char) :: text
  real(8), volatile :: work(2000000)
  real(8) :: t
  work = value
  t = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + ichar(text) + shared
  if (depth > 1) t = total(depth - 1, value, a, b, c, d, e, f, text)
  t = t + sum(work)
end function

subroutine plain(value, t)
  real(8), volatile :: work(2000000)
  real(8) :: value, t
  work = value
  t = sum(work)
end subroutine
"""


@pytest.fixture(autouse=True)
def gfortran(project):
    project.tool("gfortran")


def test_files_may_come_in_any_order(project):
    sources = [project.write(name, text) for name, text in CHAIN.items()]
    project.write("uses.inc", "C\n\tuse\n\t1five\n")
    sources.append(project.op("op.c", "first()", before="int first(void);"))
    assert load("m", sources).value() == 4


def test_the_runtime_library_is_linked(project):
    text = "integer function width() bind(c)\ncharacter(9) s\nwrite (s, '(i0)') 123\n"
    source = project.write("w.f90", f"{text}width = len_trim(s)\nend\n")
    assert load("m", [source, project.op("a.c", "width()", before="int width(void);")]).value() == 3


def large(project):
    plugin = Plugin("m", project.write("large.f90", LARGE))
    plugin.cdef("double total(int, double, int, int, int, int, int, int, const char *);")
    plugin.cdef("void plain_(const double *value, double *t);")
    call = 'total(depth, value, 1, 2, 3, 4, 5, 6, "A")'
    plugin.op("total", "(depth: int, value: float) -> (t: float)", cpu=call)
    plugin.op("plain", "(value: float64[*S]) -> (t: float64[*S])", each="plain_(&value, &t)")
    return plugin


@pytest.mark.posix
def test_large_local_arrays_belong_to_each_call(project):
    large(project).build("first")
    ops = pyffiops.register(large(project).build("cached"))
    assert ops.total(3, 2.0) == 3 * 4e6 + 91 + 65 + 3
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(ops.plain, np.arange(24.0).reshape(4, 6)))
    assert np.ravel(found).tolist() == [2e6 * n for n in range(24)]


def test_where_stacks_cannot_be_switched_large_arrays_are_refused(project, monkeypatch):
    monkeypatch.setattr("pyffiops.build.fortran.stacks._SWITCHES", {})
    with pytest.raises(BuildError, match=r"large\.f90:\d+ has 160\d+ bytes of local arrays"):
        large(project).build("out")
