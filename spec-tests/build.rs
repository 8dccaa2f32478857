//! Generates this crate's ops, and those of `seam/`, which the compile-fail tests bind to wrong kernels.

use std::{env, error::Error, fs, path::Path};

use opsmith_codegen::{Import, Interface, Spec};

fn main() -> Result<(), Box<dyn Error>> {
    opsmith_codegen::build();

    println!("cargo::rerun-if-changed=seam");
    let interface = Interface::from_json(&fs::read_to_string(env::var("DEP_OPSMITH_OPSMITH_INTERFACE")?)?)?;
    let imports = vec![Import { crate_name: "opsmith".into(), interface }];
    let seam = Spec { imports, ..Spec::read("seam", Path::new("seam"))? }.check()?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("seam.rs"), seam.rust_module())?)
}
