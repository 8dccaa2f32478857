//! Ops whose composites and rules call those of `own-ops`. All of it is YAML.

#![warn(missing_docs)]

include!(concat!(env!("OUT_DIR"), "/ops.rs"));
