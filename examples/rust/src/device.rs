//! Device memory that frees itself.
use std::{ffi::c_void, ptr};

unsafe extern "C" {
    fn device_allocate(memory: *mut *mut c_void, bytes: usize) -> i32;
    fn device_free(memory: *mut c_void) -> i32;
    fn device_copy(to: *mut c_void, from: *const c_void, bytes: usize) -> i32;
}

fn check(status: i32) -> Result<(), String> {
    if status == 0 {
        Ok(())
    } else {
        Err(format!("CUDA reports error {status}"))
    }
}

pub struct Buffer {
    pub pointer: *mut c_void,
    bytes: usize,
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self, String> {
        let mut pointer = ptr::null_mut();
        check(unsafe { device_allocate(&mut pointer, bytes) })?;
        Ok(Self { pointer, bytes })
    }

    pub fn from_floats(values: &[f32]) -> Result<Self, String> {
        let buffer = Self::new(size_of_val(values))?;
        check(unsafe { device_copy(buffer.pointer, values.as_ptr().cast(), buffer.bytes) })?;
        Ok(buffer)
    }

    /// Waits for the default stream.
    pub fn to_floats(&self) -> Result<Vec<f32>, String> {
        let mut values = vec![0.0_f32; self.bytes / size_of::<f32>()];
        check(unsafe { device_copy(values.as_mut_ptr().cast(), self.pointer, size_of_val(&values[..])) })?;
        Ok(values)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        unsafe { device_free(self.pointer) };
    }
}
