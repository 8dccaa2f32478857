//! Binds the kernels that `kernels.yaml` lists.

fn main() {
    opsmith_codegen::build();
}
