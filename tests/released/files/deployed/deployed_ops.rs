// The ops of the plugin deployed 1, written by `pyffiops export`. Link to libdeployed_ops.so.
//
// An op returns PFO_STATUS_OK, or another status with a message in deployed_ops_error(). It takes
// all its parameters, then a place for each output, then a stream, which is NULL on the CPU and
// for a GPU's default stream. NULL also stands for None.
//
// The place of an array output is a DLTensor pointer. If that is NULL, the op allocates the
// output, and you free it with deployed_ops_free_tensor. Otherwise the op writes to the tensor
// that it points to.
#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]

use core::ffi::{c_char, c_int, c_void};

pub const PFO_STATUS_OK: c_int = 0;
pub const PFO_STATUS_KERNEL_ERROR: c_int = 1;
pub const PFO_STATUS_VALUE_ERROR: c_int = 2;
pub const PFO_STATUS_MEMORY_ERROR: c_int = 3;

pub const kDLCPU: i32 = 1;
pub const kDLCUDA: i32 = 2;
pub const kDLROCM: i32 = 10;

pub const kDLInt: u8 = 0;
pub const kDLUInt: u8 = 1;
pub const kDLFloat: u8 = 2;
pub const kDLBfloat: u8 = 4;
pub const kDLComplex: u8 = 5;
pub const kDLBool: u8 = 6;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLDevice {
    pub device_type: i32,
    pub device_id: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLDataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device: DLDevice,
    pub ndim: i32,
    pub dtype: DLDataType,
    pub shape: *mut i64,
    pub strides: *mut i64,
    pub byte_offset: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PfoComplex {
    pub real: f64,
    pub imag: f64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PfoList<T> {
    pub items: *const T,
    pub count: i64,
}

pub type PfoTensors = PfoList<*mut DLTensor>;
pub type PfoInts = PfoList<i64>;
pub type PfoFloats = PfoList<f64>;
pub type PfoStrings = PfoList<*const c_char>;
pub type PfoBytes = PfoList<c_char>;

#[link(name = "deployed_ops")]
unsafe extern "C" {
    // The message of this thread's latest failure, until its next one.
    pub fn deployed_ops_error() -> *const c_char;

    // Frees an output that an op allocated; on a GPU, after the work now queued on `stream`.
    pub fn deployed_ops_free_tensor(tensor: *mut DLTensor, stream: *mut c_void);

    // Frees the `items` of a list, a str or bytes that an op allocated. Free a list's tensors first.
    pub fn deployed_ops_free_items(items: *const c_void);

    // Waits for the calls and the GPU work that use an object, and destroys it.
    pub fn deployed_ops_free_object(object: *mut c_void);

    // Sets the most threads that one kernel uses, counting the caller's.
    pub fn deployed_ops_set_num_threads(count: c_int) -> c_int;

    // Promises that no call is given two mappings of the same memory, which saves looking.
    pub fn deployed_ops_assume_private_memory(is_private: bool);

    // The version of the calling convention that the library was exported with.
    pub fn deployed_ops_format() -> c_int;

    // total(x: float32[N], xs: list[Mut[float32[N]]], k: int | int32[1], n: int | None, f: float, b:
    // bool, z: complex, s: str, data: bytes, ints: list[int], floats: list[float], strs: list[str],
    // dtype: type[Q]) -> (y: Q[N], sum: float, text: str)
    pub fn deployed_ops_total(x: *const DLTensor, xs: PfoTensors, k: *const DLTensor, _or_k: *const i64, n: *const i64, f: f64, b: bool, z: PfoComplex, s: *const c_char, data: PfoBytes, ints: PfoInts, floats: PfoFloats, strs: PfoStrings, dtype: DLDataType, y: *mut *mut DLTensor, sum: *mut f64, text: *mut PfoBytes, stream: *mut c_void) -> c_int;

    // twice(x: float32[N]) -> (y: float32[N])
    pub fn deployed_ops_twice(x: *const DLTensor, y: *mut *mut DLTensor, stream: *mut c_void) -> c_int;
}
