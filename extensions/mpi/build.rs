//! Generates the ops.

fn main() {
    opsmith_codegen::build();
}
