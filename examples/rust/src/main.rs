//! Runs two fusions, one after the other, and checks the result against plain Rust.
mod device;
mod model {
    include!(concat!(env!("OUT_DIR"), "/model.rs"));
}

use device::Buffer;
use model::{swiglu, total};
use std::{error::Error, ptr};

const M: i64 = 4;
const N: i64 = 64;

fn run(input: &[f32]) -> Result<f32, Box<dyn Error>> {
    let first = swiglu::query(M, N)?;
    let count = first.y_shape.iter().product();
    let workspace_bytes = first.workspace_bytes.max(total::query(count)?.workspace_bytes);
    let (x, y) = (Buffer::from_floats(input)?, Buffer::new(count as usize * size_of::<f32>())?);
    let (sum, scratch) = (Buffer::new(size_of::<f32>())?, Buffer::new(workspace_bytes)?);

    let (workspace, stream) = (scratch.pointer, ptr::null_mut());
    // The buffers have the shapes that the fusions declare, and outlive the copy that waits for both.
    unsafe {
        swiglu::run(&swiglu::Args { x: x.pointer, y: y.pointer, M, N, workspace, workspace_bytes, stream })?;
        total::run(&total::Args { x: y.pointer, sum: sum.pointer, N: count, workspace, workspace_bytes, stream })?;
    }
    Ok(sum.to_floats()?[0])
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut input, mut expected) = (Vec::new(), 0.0);
    for row in 0..M {
        let gates: Vec<f32> = (0..N).map(|column| ((row + column) as f32).sin()).collect();
        let values: Vec<f32> = (0..N).map(|column| column as f32 / N as f32).collect();
        expected += gates.iter().zip(&values).map(|(gate, value)| gate / (1.0 + (-gate).exp()) * value).sum::<f32>();
        input.extend(gates.iter().chain(&values));
    }
    let result = run(&input)?;
    println!("total {result:.3}, expected {expected:.3}");
    if (result - expected).abs() < 1e-3 {
        Ok(())
    } else {
        Err("the totals differ".into())
    }
}
