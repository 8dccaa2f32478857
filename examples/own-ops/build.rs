fn main() {
    opsmith_codegen::build_with_docs("docs");
}
