mod kernels {}

include!(concat!(env!("OUT_DIR"), "/seam.rs"));

fn main() {}
