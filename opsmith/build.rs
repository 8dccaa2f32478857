//! Passes the path of the built-in ops' interface on to dependent crates, since Cargo gives a crate's `links` metadata
//! only to those that depend on it directly.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=opsmith_interface={}", std::env::var("DEP_OPSMITH_GENERATED_INTERFACE")?);
    Ok(())
}
