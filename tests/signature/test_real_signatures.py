"""Functions of other libraries, declared from what their documentation says of their arrays.

Attributes that bear on no shape are left out, and an array that is only written is an output. Each
entry has a call, with arrays as their shapes; the shapes that it returns; and a change that makes
it invalid. `None` is a size that the kernel chooses. SciPy gives its own expected shapes.
"""

import json

import numpy as np
import pytest
from support.building import compile_text

import pyffiops
from pyffiops.signature import SignatureError, parse
from pyffiops.signature.shapes import output_shapes

KV = "T[L, K, D] if kv_layout == 'NHD' else T[K, L, D]"
LAYOUT = "kv_layout: Literal['NHD', 'HND'] = 'NHD'"
PACKED = "Dynamic[{0}[Z{1}] if packed else {0}[*B, C, N{1}]]"
SQUARE = "T[*B, 6] if triu else T[*B, 3, 3]"
HEADS = "T[*B, {1} * D] if ndim({0}) == ndim(at) + 1 else T[*B, {1}, D]"

FITTING = {
    "vllm_rotary_embedding": (
        f"""(at: int64[*B], query: Mut[Strided[{HEADS.format("query", "H")}]],
        key: Mut[Strided[{HEADS.format("key", "K")}]] | None, D: int, cache: U[P, R])
        where len(B) in (1, 2) and H % K == 0 and R <= D and stride(query, -1) == 1""",
        {"at": (2, 5), "query": (2, 5, 32), "key": (2, 5, 2, 8), "D": 8, "cache": (9, 8)},
        [],
        {"key": (2, 5, 3, 8)},
    ),
    "vllm_rotary_embedding_out": (
        """(at: int64[N], query: Strided[T[N, H * D] | T[N, H, D]],
        key: Strided[T[N, K * D] | T[N, K, D]] | None, D: int, cache: U[P, R])
        -> (query_out: T[*shape(query)], key_out: T[*shape(key)] if key is not None else None)
        where stride(query, -1) == 1 and stride(key, -1) == 1 and ndim(key) == ndim(query)
        and R <= D and R & 1 == 0""",
        {"at": (5,), "query": (5, 4, 8), "key": None, "D": 8, "cache": (9, 4)},
        [(5, 4, 8), None],
        {"key": (5, 16)},
    ),
    "vllm_scaled_int8_quant": (
        """(x: T[*B, K], scale: float32[1] | None = None, zero: int32[1] | None = None,
        symmetric: bool = True) -> (q: int8[*B, K],
        scales: float32[prod(B), 1] if scale is None else float32[1],
        zeros: None if symmetric else int32[prod(B), 1] if scale is None else int32[1])
        where scale is None or (symmetric and zero is None) or (not symmetric and zero is not None)
        """,
        {"x": (2, 3, 8), "symmetric": False},
        [(2, 3, 8), (6, 1), (6, 1)],
        {"scale": (1,)},
    ),
    "vllm_fused_add_rms_norm": (
        "(x: Mut[T[*B, K]], residual: Mut[T[*B, K]], weight: T[K] | None, epsilon: float)",
        {"x": (3, 8), "residual": (3, 8), "weight": None, "epsilon": 1e-6},
        [],
        {"weight": (3,)},
    ),
    "vllm_per_token_group_fp8_quant": (
        """(x: T[*B, G * group_size], group_size: int, dtype: type[Q] = float32)
        -> (q: Q[*shape(x)], scales: float32[*B, G])""",
        {"x": (3, 256), "group_size": 128},
        [(3, 256), (3, 2)],
        {"x": (3, 200)},
    ),
    "vllm_merge_attn_states": (
        """(prefix: T[N, H, D], prefix_lse: float32[H, N], suffix: T[N, H, D],
        suffix_lse: float32[H, N]) -> (merged: T[N, H, D], lse: float32[H, N] | None)""",
        {"prefix": (3, 2, 8), "prefix_lse": (2, 3), "suffix": (3, 2, 8), "suffix_lse": (2, 3)},
        [(3, 2, 8), (2, 3)],
        {"suffix_lse": (3, 2)},
    ),
    "vllm_machete_supported_schedules": (
        "(a_type: type[A], b_type: int) -> (schedules: list[str])",
        {"a_type": "float32", "b_type": 4},
        [None],
        None,
    ),
    "flashinfer_single_decode_with_kv_cache": (
        f"""(q: T[H, D], k: {KV}, v: {KV}, {LAYOUT}, return_lse: bool = False)
        -> (o: T[H, D], lse: float32[H] if return_lse else None) where H % K == 0""",
        {"q": (8, 16), "k": (2, 7, 16), "v": (2, 7, 16), "kv_layout": "HND"},
        [(8, 16), None],
        {"kv_layout": "NHD"},
    ),
    "flashinfer_single_prefill_with_kv_cache": (
        f"""(q: T[Q, H, D], k: {KV}, v: {KV}, mask: bool[Q, L] | None = None,
        packed_mask: uint8[cdiv(Q * L, 8)] | None = None, {LAYOUT}, return_lse: bool = False)
        -> (o: T[Q, H, D], lse: float32[Q, H] if return_lse else None) where H % K == 0""",
        {"q": (3, 4, 8), "k": (7, 2, 8), "v": (7, 2, 8), "packed_mask": (3,), "return_lse": True},
        [(3, 4, 8), (3, 4)],
        {"packed_mask": (2,)},
    ),
    "flashinfer_top_k_sampling_from_probs": (
        """(probs: T[U, V], top_k: int | int32[U if indices is None else B],
        indices: int32[B] | None = None, return_valid: bool = False, *, seed: Seed)
        -> (samples: int32[U if indices is None else B],
        valid: bool[U if indices is None else B] if return_valid else None)""",
        {"probs": (2, 9), "top_k": 3, "indices": (5,), "seed": (1,)},
        [(5,), None],
        {"top_k": (2,)},
    ),
    "flashinfer_top_p_renorm_probs": (
        "(probs: T[B, V], top_p: float | float32[B]) -> (y: T[B, V]) where 0 < top_p <= 1",
        {"probs": (2, 9), "top_p": (2,)},
        [(2, 9)],
        {"top_p": 1.5},
    ),
    "flashinfer_chain_speculative_sampling": (
        """(draft: T[B, N, V], ids: int32[B, N], target: T[B, N + 1, V], *, seed: Seed)
        -> (tokens: int32[B, N + 1], accepted: int32[B], emitted: int32[B])""",
        {"draft": (2, 3, 9), "ids": (2, 3), "target": (2, 4, 9), "seed": (1,)},
        [(2, 4), (2,), (2,)],
        {"target": (2, 3, 9)},
    ),
    "flashinfer_merge_state": (
        """(v_a: T[N, H, D], s_a: float32[N, H], v_b: T[N, H, D], s_b: float32[N, H])
        -> (v: T[N, H, D], s: float32[N, H])""",
        {"v_a": (3, 2, 8), "s_a": (3, 2), "v_b": (3, 2, 8), "s_b": (3, 2)},
        [(3, 2, 8), (3, 2)],
        {"s_b": (2, 3)},
    ),
    "flashinfer_apply_rope_pos_ids": (
        """(q: Strided[T[N, H, D]], k: Strided[T[N, K, D]], at: int32[N],
        rotary_dim: int | None = None) -> (q_rope: Strided[T[N, H, D]], k_rope: Strided[T[N, K, D]])
        where rotary_dim <= D""",
        {"q": (3, 4, 8), "k": (3, 2, 8), "at": (3,)},
        [(3, 4, 8), (3, 2, 8)],
        {"rotary_dim": 9},
    ),
    "gsplat_spherical_harmonics": (
        """(degree: int, dirs: T[*B, 3], coeffs: T[*B, K, 3], masks: bool[*B] | None = None)
        -> (colors: T[*B, 3]) where (degree + 1) ** 2 <= K""",
        {"degree": 2, "dirs": (5, 3), "coeffs": (5, 9, 3)},
        [(5, 3)],
        {"degree": 3},
    ),
    "gsplat_quat_scale_to_covar_preci": (
        f"""(quats: T[*B, 4], scales: T[*B, 3], compute_covar: bool = True,
        compute_preci: bool = True, triu: bool = False) ->
        (covars: ({SQUARE}) if compute_covar else None,
        precis: ({SQUARE}) if compute_preci else None)""",
        {"quats": (5, 4), "scales": (5, 3), "compute_covar": False, "triu": True},
        [None, (5, 6)],
        {"scales": (4, 3)},
    ),
    "gsplat_proj": (
        """(means: T[*B, C, N, 3], covars: T[*B, C, N, 3, 3], Ks: T[*B, C, 3, 3],
        model: Literal['pinhole', 'ortho', 'fisheye'] = 'pinhole')
        -> (means2d: T[*B, C, N, 2], covars2d: T[*B, C, N, 2, 2])""",
        {"means": (2, 5, 3), "covars": (2, 5, 3, 3), "Ks": (2, 3, 3)},
        [(2, 5, 2), (2, 5, 2, 2)],
        {"Ks": (1, 3, 3)},
    ),
    "gsplat_fully_fused_projection": (
        f"""(means: T[*B, N, 3], covars: T[*B, N, 6] | None, quats: T[*B, N, 4] | None,
        scales: T[*B, N, 3] | None, views: T[*B, C, 4, 4], packed: bool = False,
        compensate: bool = False) -> (ids: Dynamic[int32[Z]] if packed else None,
        radii: {PACKED.format("int32", ", 2")}, depths: {PACKED.format("T", "")},
        compensations: {PACKED.format("T", "")} if compensate else None)
        where covars is not None or (quats is not None and scales is not None)""",
        {"means": (5, 3), "covars": (5, 6), "quats": None, "scales": None, "views": (2, 4, 4)},
        [None, (2, 5, 2), (2, 5), None],
        {"covars": None},
    ),
    "gsplat_isect_tiles": (
        """(means2d: T[Z, 2] if packed else T[*B, N, 2], radii: int32[*shape(means2d)],
        depths: T[Z] if packed else T[*B, N], packed: bool = False, ids: int32[Z] | None = None)
        -> (tiles: int32[*shape(depths)], keys: Dynamic[int64[I]], flat: Dynamic[int32[I]])
        where not packed or ids is not None""",
        {"means2d": (7, 2), "radii": (7, 2), "depths": (7,), "packed": True, "ids": (7,)},
        [(7,), (None,), (None,)],
        {"ids": None},
    ),
    "gsplat_rasterize_to_pixels": (
        """(means2d: T[Z, 2] if packed else T[*B, N, 2], colors: T[Z, C] if packed else T[*B, N, C],
        width: int, height: int, tile: int, offsets: int32[*B, Y, X], flat: int32[I],
        backgrounds: T[*B, C] | None = None, packed: bool = False)
        -> (image: T[*B, height, width, C], alphas: T[*B, height, width, 1])
        where Y * tile >= height and X * tile >= width and 0 < C <= 513""",
        {"means2d": (2, 7, 2), "colors": (2, 7, 3), "width": 30, "height": 20, "tile": 16}
        | {"offsets": (2, 2, 2), "flat": (11,)},
        [(2, 20, 30, 3), (2, 20, 30, 1)],
        {"width": 33},
    ),
    "torchvision_nms": (
        "(boxes: T[N, 4], scores: T[N], threshold: float) -> (keep: Dynamic[int64[K]])",
        {"boxes": (5, 4), "scores": (5,), "threshold": 0.5},
        [(None,)],
        {"scores": (4,)},
    ),
    "torchvision_deform_conv2d": (
        """(x: T[B, C, H, W], offset: T[B, 2 * G * Y * X, P, Q], weight: T[O, I, Y, X],
        stride: tuple[int, int] = (1, 1), padding: tuple[int, int] = (0, 0),
        dilation: tuple[int, int] = (1, 1), mask: T[B, G * Y * X, P, Q] | None = None)
        -> (y: T[B, O, P, Q]) where C % I == 0 and C % G == 0
        and P == (H + 2 * padding[0] - dilation[0] * (Y - 1) - 1) // stride[0] + 1
        and Q == (W + 2 * padding[1] - dilation[1] * (X - 1) - 1) // stride[1] + 1""",
        {"x": (4, 3, 10, 10), "offset": (4, 18, 8, 8), "weight": (5, 3, 3, 3)},
        [(4, 5, 8, 8)],
        {"mask": (4, 18, 8, 8)},
    ),
    "torchvision_decode_jpegs_cuda": (
        """(files: list[Host[uint8[*S]]]) -> (images: list[Dynamic[uint8[C, H, W]]])
        where len(S) == 1""",
        {"files": [(90,), (70,)]},
        [[(None,) * 3] * 2],
        {"files": [(9, 1)]},
    ),
    "torchvision_encode_jpegs_cuda": (
        """(images: list[uint8[*S]], quality: int = 75) -> (files: list[Dynamic[uint8[N]]])
        where len(S) == 3 and S[0] in (1, 3) and 1 <= quality <= 100""",
        {"images": [(3, 4, 5), (1, 2, 2)]},
        [[(None,)] * 2],
        {"quality": 0},
    ),
    "scipy_lfilter": (
        """(b: T[M], a: T[N], x: T[*S], axis: int = -1,
        zi: T[*replace(S, axis, max(M, N) - 1)] | None = None)
        -> (y: T[*S], zf: T[*shape(zi)] if zi is not None else None)""",
        {"b": (3,), "a": (4,), "x": (6, 2), "axis": 0, "zi": (3, 2)},
        "signal.lfilter",
        {"zi": (2, 2)},
    ),
    "scipy_sosfilt": (
        """(sos: T[N, 6], x: T[*S], axis: int = -1, zi: T[N, *replace(S, axis, 2)] | None = None)
        -> (y: T[*S], zf: T[*shape(zi)] if zi is not None else None)""",
        {"sos": (3, 6), "x": (4, 7), "zi": (3, 4, 2)},
        "signal.sosfilt",
        {"axis": 0},
    ),
    "scipy_rfft": (
        """(x: T[*S], n: int | None = None, axis: int = -1)
        -> (y: complex(T)[*replace(S, axis, (S[axis] if n is None else n) // 2 + 1)])""",
        {"x": (4, 7), "n": 11, "axis": -2},
        "fft.rfft",
        {"axis": 2},
    ),
    "scipy_svd": (
        """(a: T[*B, M, N], full_matrices: bool = True, compute_uv: bool = True) ->
        (u: T[*B, M, M if full_matrices else min(M, N)] if compute_uv else None,
        s: real(T)[*B, min(M, N)],
        vh: T[*B, N if full_matrices else min(M, N), N] if compute_uv else None)""",
        {"a": (5, 3), "full_matrices": False},
        "linalg.svd",
        {"a": (5,)},
    ),
    "scipy_pdist": (
        "(X: T[M, N]) -> (distances: float64[M * (M - 1) // 2])",
        {"X": (5, 3)},
        "spatial.distance.pdist",
        {"X": (5,)},
    ),
}

# Each function that does not fit, as one would like to write it; and the error's advice.
UNFITTING = {
    "flashinfer_append_paged_kv_cache": (
        "(cache: Mut[T[P, 2, S, H, D]] | tuple[Mut[T[P, S, H, D]], Mut[T[P, S, H, D]]])",
        "Write two parameters",
    ),
    "torchvision_roi_align": (
        "(x: T[N, C, H, W], boxes: T[K, 5] | list[T[..., 4]], size: tuple[int, int])",
        "Write two parameters",
    ),
    "torchvision_decode_gif": (
        "(file: uint8[N]) -> (image: Dynamic[uint8[3, H, W] | uint8[F, 3, H, W]])",
        "Write X if CONDITION else Y",
    ),
    "scipy_zoom": ("(x: T[*S], zoom: float) -> (y: T[*round(S * zoom)])", r"S\[0\].*replace"),
    "scipy_query_ball_point": ("(x: T[M, D], r: float) -> (near: list[list[int]])", "Dynamic"),
}


@pytest.fixture(scope="module")
def library(built):
    lines = ["#include <pyffiops.h>", "static int run(const PfoCall *call) { return !call; }"]
    for name, (text, *_) in FITTING.items():
        binding = ",".join(f"{variable}=float32" for variable in parse(text).variables)
        lines.append(
            f'PFO_OP({name}, {json.dumps(text)}); PFO_KERNEL({name}, cpu, "{binding}", run);'
        )
    return pyffiops.register(compile_text(built / "libreal.so", "\n".join(lines)))


def with_arrays(signature, given):
    arrays = dict(given)
    for each in (p for p in signature.parameters if p.array):
        value, dtype = (
            given.get(each.name),
            "float32" if each.array.is_generic else each.array.dtype,
        )
        if isinstance(value, list):
            arrays[each.name] = [np.ones(shape, dtype) for shape in value]
        elif isinstance(value, tuple):
            arrays[each.name] = np.ones(value, dtype)
    return arrays


def unknown_as_none(shape):
    if isinstance(shape, list):
        return [unknown_as_none(item) for item in shape]
    return shape and tuple(None if size < 0 else size for size in shape)


@pytest.mark.parametrize("name", FITTING)
def test_a_real_function_fits(library, name):
    _, given, expected, fault = FITTING[name]
    op = getattr(library, name)
    signature = op.description.signature
    defaults = {parameter.name: parameter.default for parameter in signature.parameters}
    if isinstance(expected, str):
        module, _, function = expected.rpartition(".")
        function = getattr(pytest.importorskip(f"scipy.{module}"), function)
        found = function(**with_arrays(signature, given))
        expected = [it.shape for it in (found if isinstance(found, tuple) else [found])]
    assert output_shapes(signature, defaults | given) == expected
    assert unknown_as_none(op._shapes_on("cpu", **with_arrays(signature, given))) == expected
    if fault:
        with pytest.raises(ValueError):
            output_shapes(signature, defaults | given | fault)
        with pytest.raises(ValueError, match=name):
            op(**with_arrays(signature, given | fault))


@pytest.mark.parametrize("name", UNFITTING)
def test_a_real_function_that_does_not_fit_is_told_the_nearest_form(name):
    text, advice = UNFITTING[name]
    with pytest.raises(SignatureError, match=advice):
        parse(text)
