"""A stored folder from `pyffiops export` still runs, and a new export can take its place."""

import shutil

import pytest
from export.exporting import build_program, run_program

from pyffiops.cli import main

PROGRAM = r"""
#include <stdio.h>
#include "deployed_ops.h"
int main(void) {
    float data[] = {1, 2}, other[2];
    DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &(int64_t){2}, NULL, 0};
    DLTensor w = x, *y = NULL;
    w.data = other;
    double sum;
    PfoBytes text;
    int status = deployed_ops_total(
        &x, (PfoTensors){&(DLTensor *){&w}, 1}, NULL, &(int64_t){100}, &(int64_t){20}, 0.5, true,
        (PfoComplex){9, 0.25}, "abc", (PfoBytes){"\0", 1}, (PfoInts){(int64_t[]){1, 2}, 2},
        (PfoFloats){NULL, 0}, (PfoStrings){(const char *[]){""}, 1}, (DLDataType){kDLFloat, 64, 1},
        &y, &sum, &text, NULL);
    if (status) return fputs(deployed_ops_error(), stderr), 1;
    printf("%d %g %g %s", deployed_ops_format(), ((double *)y->data)[1], sum, text.items);
    deployed_ops_free_tensor(y, NULL);
    deployed_ops_free_items(text.items);
}
"""


def test_a_program_built_for_it_runs_with_a_new_export(files, released_machine, tmp_path):
    folder = shutil.copytree(files / "deployed", tmp_path / "deploy")
    program = build_program(tmp_path / "program", PROGRAM, [folder])
    assert run_program(program) == "1 3 7121.75 abc"
    plugin = files / "deployed/deployed_ops.libs/plugin.so"
    assert main(["export", str(plugin), "-o", str(folder)]) == 0
    assert run_program(program) == "1 3 7121.75 abc"
    assert run_program(build_program(tmp_path / "again", PROGRAM, [folder])) == "1 3 7121.75 abc"


def test_it_defines_its_operators_in_today_s_torch(files, released_machine):
    torch = pytest.importorskip("torch")
    torch.ops.load_library(files / "deployed/libdeployed_ops.so")
    assert torch.ops.stored.twice(torch.tensor([1.0, 2.0])).tolist() == [2, 4]
