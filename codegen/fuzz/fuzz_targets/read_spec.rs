//! Any text gets a report or generated Rust, and never a panic. From `codegen/`:
//!
//!     cargo +nightly fuzz run --sanitizer none read_spec fuzz/corpus tests/bad_specs -- -max_total_time=600
//!
//! An input is `ops.yaml` and, after a line `#backward`, `backward.yaml`. Keep a finding in `tests/bad_specs/`.

#![no_main]

use std::sync::LazyLock;

use opsmith_codegen::{Import, Interface, Source, Spec};

static BUILT_IN: LazyLock<Interface> =
    LazyLock::new(|| Interface::from_json(include_str!("../../../generated/interface.json")).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (ops, backward) = text.split_once("\n#backward\n").unwrap_or((text, ""));
    let spec = Spec {
        namespace: "fuzzed".into(),
        ops: Source::new("ops.yaml", ops),
        backward: Some(Source::new("backward.yaml", backward)),
        imports: vec![Import { crate_name: "opsmith".into(), interface: BUILT_IN.clone() }],
    };
    if let Ok(library) = spec.check() {
        library.rust_module();
        library.docs();
    }
});
