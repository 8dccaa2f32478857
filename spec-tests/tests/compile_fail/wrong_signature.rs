mod kernels {
    use opsmith::kernels::prelude::*;

    pub fn shift<T: Element>(cpu: &Cpu, x: View<T>, _by: f64, out: Out<T>) -> Result<()> {
        copy(cpu, x.erase(), out.erase())
    }
}

include!(concat!(env!("OUT_DIR"), "/seam.rs"));

fn main() {}
