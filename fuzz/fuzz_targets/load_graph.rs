//! Loads arbitrary bytes as a saved graph. Any outcome but a panic, a hang or a huge allocation is fine.

#![no_main]

mod seeds;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use opsmith::{Registry, graph::Graph};
use tempfile::NamedTempFile;

static REGISTRY: LazyLock<Registry> = LazyLock::new(opsmith::registry);
static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().expect("a temporary file"));

fuzz_target!(init: seeds::write(), |bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).expect("the temporary file is writable");
    if let Ok(graph) = Graph::load(FILE.path(), &REGISTRY) {
        graph.verify().expect("a graph that loads is sound");
        let _ = (graph.to_string(), graph.to_dot());
    }
});

/// What is put in the place of a number, to reach the edges of the ops' checks.
const NUMBERS: [&str; 12] =
    ["0", "1", "2", "3", "7", "-1", "-5", "65", "null", "4294967296", "9223372036854775807", "-9223372036854775808"];

// Blind changes nearly always break the JSON, so most of these change one number and keep the header's length right.
fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let random = |stream: u64| opsmith::testing::split_mix(u64::from(seed) << 8 | stream) as usize;
    let header = bytes[..size].first_chunk().map_or(0, |length| u64::from_le_bytes(*length) as usize);
    let starts: Vec<_> = (9..header.saturating_add(8).min(size))
        .filter(|&at| b":[,".contains(&bytes[at - 1]) && (bytes[at].is_ascii_digit() || bytes[at] == b'-'))
        .collect();
    let mut edited = bytes[..size].to_vec();
    if starts.is_empty() || random(0) % 4 == 0 {
        edited.resize(max_size.max(size), 0);
        let length = fuzzer_mutate(&mut edited, size, max_size);
        edited.truncate(length);
    } else {
        let start = starts[random(1) % starts.len()];
        let digits = edited[start..].iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'-').count();
        edited.splice(start..start + digits, NUMBERS[random(2) % NUMBERS.len()].bytes());
    }
    if edited.len() >= 8 && random(3) % 16 != 0 {
        let header = header.wrapping_add(edited.len()).wrapping_sub(size) as u64;
        edited[..8].copy_from_slice(&header.to_le_bytes());
    }
    let length = edited.len().min(max_size);
    bytes[..length].copy_from_slice(&edited[..length]);
    length
});
