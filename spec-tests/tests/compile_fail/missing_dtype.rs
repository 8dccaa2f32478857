mod kernels {
    use opsmith::kernels::prelude::*;

    pub fn shift<T: Float>(cpu: &Cpu, x: View<T>, _by: i64, out: Out<T>) -> Result<()> {
        copy(cpu, x.erase(), out.erase())
    }
}

include!(concat!(env!("OUT_DIR"), "/seam.rs"));

fn main() {}
