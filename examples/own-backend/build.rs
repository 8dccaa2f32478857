fn main() {
    opsmith_codegen::build();
}
