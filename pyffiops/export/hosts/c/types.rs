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
