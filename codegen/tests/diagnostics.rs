//! Each spec in `bad_specs/` with the report that it must get. `NAME.backward.yaml` holds the rules of `NAME.yaml`.
//! After changing a message, review the reports with `cargo insta review`, or accept them with `INSTA_UPDATE=always`.

use std::{fs, path::Path};

use opsmith_codegen::{Error, Files, Import, Interface, Library, Source, Spec};

fn check(ops: &str, backward: Option<&str>) -> Result<Library, Error> {
    let interface = Interface::from_json(include_str!("../../generated/interface.json"))?;
    let (ops, backward) = (Source::new("ops.yaml", ops), backward.map(|text| Source::new("backward.yaml", text)));
    Spec {
        namespace: "tested".into(),
        ops,
        backward,
        imports: vec![Import { crate_name: "opsmith".into(), interface }],
    }
    .check()
}

fn report(ops: &str) -> String {
    check(ops, None).expect_err("the spec is wrong").to_string()
}

#[test]
fn every_bad_spec_gets_its_report() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bad_specs");
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for name in names.filter_map(|name| Some(name.strip_suffix(".yaml").filter(|stem| !stem.contains('.'))?.to_owned()))
    {
        let read = |ending: &str| fs::read_to_string(folder.join(format!("{name}.{ending}"))).ok();
        let (ops, backward) = (read("yaml").unwrap(), read("backward.yaml"));
        let report = check(&ops, backward.as_deref()).expect_err(&name).to_string();

        let as_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(
            check(&as_on_windows(&ops), backward.as_deref().map(as_on_windows).as_deref()).unwrap_err().to_string(),
            report
        );
        insta::with_settings!({snapshot_path => "bad_specs", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, report);
        });
    }
}

#[test]
fn bad_kernels_get_their_report() {
    let own = "- {op: add, args: (Tensor x), dtypes: [float], unimplemented: true}";
    let kernels = Source::new("kernels.yaml", include_str!("bad_specs/backend.kernels.yaml"));
    let report = check(own, None).unwrap().check_kernels(&kernels).unwrap_err().to_string();
    insta::with_settings!({snapshot_path => "bad_specs", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("backend", report);
    });
}

fn with_composite(expression: &str) -> String {
    format!("- op: deep\n  args: (Tensor x)\n  dtypes: [float]\n  composite: '{expression}'\n")
}

#[test]
fn depth_and_size_are_limited() {
    let too_deep = [
        format!("{}x{}", "(".repeat(3000), ")".repeat(3000)),
        format!("{}x", "-".repeat(8000)),
        format!("{}x", "x+".repeat(4000)),
        format!("{}x", "|a|".repeat(2700)),
        format!("x{}", ".0".repeat(4000)),
    ];
    for expression in too_deep {
        let report = report(&with_composite(&expression));
        assert!(report.contains("nested too deeply") || report.contains("not supported"), "{report}");
    }
    assert!(report(&with_composite(&"x + ".repeat(100_000))).contains("too long"));
    for nested in ["[".repeat(100_000), "{a: ".repeat(100_000), "- ".repeat(100_000)] {
        assert!(report(&nested).contains("nested too deeply"));
    }
    check(&with_composite(&format!("{}x", "let x = x + 1; ".repeat(500))), None).unwrap().rust_module();
}

/// Whatever is done to a spec, it gets a report or valid Rust, and never a panic.
#[test]
fn damaged_specs_never_panic() {
    let (ops, backward) = (include_str!("../../spec-tests/ops.yaml"), include_str!("../../spec-tests/backward.yaml"));
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    for _ in 0..200 {
        let mut texts = [ops, backward].map(|text| text.split_inclusive([' ', '\n', '(', ',']).collect::<Vec<_>>());
        let words = &mut texts[below(2)];
        let (at, other) = (below(words.len()), below(words.len()));
        words[at] = [words[other], "", "é ", "None", "[]", "'"][below(8).saturating_sub(2)];
        match check(&texts[0].concat(), Some(&texts[1].concat())) {
            Ok(library) => assert!(library.rust_module().contains("pub mod ops")),
            Err(report) => assert!(report.to_string().contains(".yaml:"), "{report}"),
        }
    }
}

#[test]
fn writing_leaves_current_files_alone_and_removes_left_over_ones() {
    let folder = tempfile::tempdir().unwrap();
    let docs = |family: &str| -> Files {
        check(&format!("{}  family: {family}\n", with_composite("x")), None).unwrap().docs()
    };
    fs::write(folder.path().join("notes.md"), "mine").unwrap();
    assert_eq!(docs("old").write(folder.path()).unwrap().len(), 2);
    assert_eq!(docs("old").write(folder.path()).unwrap().len(), 0);
    assert_eq!(docs("new").stale(folder.path()), ["README.md", "new.md", "old.md"].map(Path::new));
    docs("new").write(folder.path()).unwrap();
    assert!(!folder.path().join("old.md").exists() && folder.path().join("notes.md").exists());
}

#[test]
fn a_doc_stays_text() {
    let library =
        check(include_str!("../../spec-tests/ops.yaml"), Some(include_str!("../../spec-tests/backward.yaml"))).unwrap();
    let escaped = r#"So is "this" \*/ text \| {{ too }} {% if %} \<b\> \[link\] `a | b`."#;
    assert!(library.docs().iter().any(|(_, page)| page.contains(escaped)));
    assert!(library.rust_module().contains(escaped));
}
