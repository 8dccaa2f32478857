//! The importer of PaddlePaddle's specs, on made-up ops.

use std::fs;

use opsmith_codegen::{Error, Import, Interface, PaddleImport, Source, Spec};

const BUILT_IN: &str = "
- {op: twist, args: '(Tensor x, float by = 1)', dtypes: [all], unimplemented: true}
- {op: fold, args: '(Tensor x, int axis = 0, bool keep = false, int? seed)', dtypes: [all], unimplemented: true}
";

fn check(namespace: &str, text: &str, imports: Vec<Import>) -> opsmith_codegen::Library {
    let mut spec = Spec::read(namespace, concat!(env!("CARGO_MANIFEST_DIR"), "/..").as_ref()).unwrap();
    (spec.ops, spec.backward, spec.imports) = (Source::new("ops.yaml", text), None, imports);
    spec.check().unwrap()
}

fn built_in() -> Interface {
    check("opsmith", BUILT_IN, Vec::new()).interface().clone()
}

fn import(files: &[(&str, &str)]) -> Result<PaddleImport, Error> {
    PaddleImport::new(&files.iter().map(|&(name, text)| Source::new(name, text)).collect::<Vec<_>>(), &built_in())
}

fn op(name: &str, args: &str) -> String {
    format!("- op : {name}\n  args : {args}\n  output : Tensor\n")
}

/// The resolved signatures, as `lint` prints them.
fn signatures(import: &PaddleImport) -> Vec<String> {
    let imports = vec![Import { crate_name: "opsmith".into(), interface: built_in() }];
    let summary = check("imported", &import.ops_yaml, imports).summary();
    summary.lines().map(|line| line.rsplit_once(": ").unwrap().0.to_owned()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[test]
fn types_and_defaults_are_kept() {
    let cases = [
        ("float a=1.0e-6f", "float a = 1e-6"),
        ("double a = -.5f", "float a = -0.5"),
        ("float a = 1.0f/8", "float a = 0.125"),
        ("float a = 1/8", "float a = 0.0"),
        ("int a = (3 << 4) - 2 * 3", "int a = 42"),
        ("int a = 0x10 + 010", "int a = 24"),
        ("int a = true", "int a = 1"),
        ("int64_t a = -70L", "int a = -70"),
        ("int64_t a = INT64_MAX", "int a = 9223372036854775807"),
        ("bool a = false", "bool a = false"),
        ("int[] a = {}", "int[] a = []"),
        ("float[] a = {1, 2.5f}", "float[] a = [1.0, 2.5]"),
        (r#"str[] a = {"x,y", ""}"#, r#"str[] a = ["x,y", ""]"#),
        (r#"str a = "None""#, r#"str a = "None""#),
        ("IntArray a = {0,-1}", "int[] a* = [0, -1]"),
        ("Scalar a = 0.9f", "Scalar a* = 0.9"),
        ("Scalar(int64_t) a = 2", "int a* = 2"),
        ("Scalar(double) a", "Scalar a*"),
        ("DataType a = DataType::BFLOAT16", "DType a = bfloat16"),
        ("DataType a = DataType::UNDEFINED", "DType? a"),
        ("Tensor [] type", "Tensor[] type"),
    ];
    for (written, expected) in cases {
        let import = import(&[("ops.yaml", &op("f", &format!("(Tensor x, {written})")))]).unwrap();
        assert_eq!(signatures(&import), [format!("f(Tensor x, {expected}) -> out")]);
        assert_has(&import.report, &["| Imported with notes | 0 |"]);
    }
}

#[test]
fn a_default_that_cannot_be_expressed_is_reported() {
    let deep = format!("{}1{}", "(".repeat(10_000), ")".repeat(10_000));
    let cases = [("int", "kLimit"), ("int", "1 / 0"), ("int", "1 << 64"), ("int", "0.5"), ("int", &deep)];
    for (ty, default) in cases.into_iter().chain([("str", r#""a\",b""#), ("int[]", "{1, n}"), ("float", "1e999")]) {
        let import = import(&[("ops.yaml", &op("f", &format!("(Tensor x, {ty} a = {default})")))]).unwrap();
        assert_eq!(signatures(&import), [format!("f(Tensor x, {ty} a) -> out")]);
        assert_has(&import.report, &[&format!("The default `{default}` of `a` cannot be expressed")]);
    }
}

#[test]
fn the_keys_of_an_entry_are_kept_or_reported() {
    let spec = "
- op : step_
  args : (Tensor W, Tensor[] moments, Tensor master, Tensor ids, Tensor like, int count, Place place = CPUPlace())
  output : Tensor (scratch), Tensor(W_out), Tensor[] (moments_out){moments.size()}, Tensor(master)
  kernel :
    func : step
    data_type : W
  optional : master , moments, scratch, ghost
  support_tensor : [count]
  no_need_buffer : like
  intermediate : scratch
  inplace : (W -> W_out), (moments->moments_out), (master -> master), (ids -> nowhere)
  view : (ids -> scratch)
  traits : pir::SideEffectTrait, pir::OtherTrait
- op : pieces
  args : (Tensor x, IntArray sizes)
  output : Tensor[]{sizes.size()}
  backward : pieces_grad
";
    let import = import(&[("ops.yaml", spec), ("backward.yaml", "- backward_op : pieces_grad")]).unwrap();
    let (step, pieces) = import.ops_yaml.split_once("- op: pieces").unwrap();
    let kept = "
  args: (Tensor w, Tensor[] moments, Tensor? master, Tensor ids, Tensor like, int count)
  output: Tensor(w_out), Tensor[](moments_out), Tensor(master_out), Tensor(scratch)
  support_tensor: [count]
  intermediate: [scratch]
  inplace: {w_out: w, moments_out: moments, master_out: master}
  view: {scratch: ids}
  dtypes: [all]
  types: {ids: any, like: any}
  shape_only: [like]
  effect: ordered
  differentiable: false
  unimplemented: true
";
    assert_has(step, &[kept]);
    assert_has(pieces, &["output: Tensor[](out)\n  output_count: len(sizes)\n"]);
    assert!(!pieces.contains("differentiable"));
    let reported = [
        "The argument `W` is renamed to `w`",
        "The output `master` is renamed to `master_out`",
        "`moments` is optional",
        "`Place place = CPUPlace()` is left out",
        "always given: `scratch`",
        "`optional` lists `ghost`",
        "The intermediates are moved",
        "`moments_out` has `moments.size()` tensors",
        "pair `ids -> nowhere` is left out",
        "- `kernel`: 1",
        "- `traits: pir::OtherTrait`: 1",
        "- `backward.yaml`: `pieces_grad`",
    ];
    assert_has(&import.report, &reported);
}

#[test]
fn colliding_names_are_renamed() {
    let ops = |names: &[&str]| names.iter().map(|name| op(name, "(Tensor x)")).collect::<String>();
    let dense = ops(&["step_", "step", "step_inplace", "only_", "copy", "shape", "sparse_step", "BigName"]);
    let (sparse, fused) = (ops(&["step", "only"]), ops(&["step"]));
    let import = import(&[("fused_ops.yaml", &fused), ("sparse_ops.yaml", &sparse), ("ops.yaml", &dense)]).unwrap();
    let names: Vec<_> = signatures(&import).iter().map(|line| line.replace("(Tensor x) -> out", "")).collect();
    let dense = ["step_inplace2", "step", "step_inplace", "only_", "copy_op", "shape", "sparse_step", "big_name"];
    assert_eq!(names, [&dense[..], &["step_fused", "sparse_step_sparse", "sparse_only"]].concat());
    assert_has(&import.report, &["- `step_inplace2`, from `step_` in `ops.yaml`\n  - It is renamed"]);
}

#[test]
fn an_op_that_cannot_be_imported_costs_only_itself() {
    let many: Vec<_> = (0..70).map(|n| format!("Tensor x{n}")).collect();
    let spec = op("odd", "(Tensor x, Widget w)") + &op("wide", &format!("({})", many.join(", "))) + &op("fine", "()");
    let import = import(&[("ops.yaml", &spec), ("op_compat.yaml", "- op : fine\n  inputs : {x : X}")]).unwrap();
    assert_eq!((import.imported, import.left_out), (1, 2));
    let reasons = ["`odd` in `ops.yaml`: The type `Widget` of `w`", "`wide` in `ops.yaml`: The generator", "70 inputs"];
    assert_has(&import.report, &reasons);
    assert_has(&import.report, &["`op_compat.yaml`: skipped", "`float32` stands in"]);
}

#[test]
fn the_report_compares_signatures() {
    let fold = op("fold_", "(Tensor x, bool keep = false, IntArray axis = {}, Place on, str mode)");
    let spec = op("twist", "(Tensor x, double by = 1.0f)") + &fold.replace(": Tensor\n", ": Tensor(y)\n");
    let import = import(&[("ops.yaml", &spec), ("sparse_ops.yaml", &op("twist", "(Tensor x)"))]).unwrap();
    let parts = [
        "with the same signature\n\n`twist`\n",
        "Not in opsmith\n\n`sparse_twist`\n",
        "Only PaddlePaddle takes `str mode`, `Place on`.",
        "Only opsmith takes `int? seed`.",
        "It is `int[] axis* = []` in PaddlePaddle, and `int axis = 0` in opsmith.",
        "The order is `x, keep, axis` in PaddlePaddle, and `x, axis, keep` in opsmith.",
        "It gives `Tensor(y)` in PaddlePaddle, and `Tensor(out)` in opsmith.",
    ];
    assert_has(&import.report, &parts);
}

#[test]
fn text_stays_text() {
    let args = r#"|
    (Tensor null, str a = "x: y #z {{ é }} 'q' <b>", int b = `f`
    # heading <i>)"#;
    let import = import(&[("`a`\n# b_ops.yaml", &op("true", args))]).unwrap();
    assert_eq!(signatures(&import), [r#"true(Tensor null, str a = "x: y #z {{ é }} 'q' <b>", int b) -> out"#]);
    assert_has(&import.report, &["The default `` `f` # heading <i> `` of `b`", "- `` `a` # b_ops.yaml ``: 1"]);
}

#[test]
fn damage_is_reported_at_its_line() {
    let cases = [
        (op("g", "(Tensor x, int)"), "not an argument", "5:21"),
        (op("g", "(Tensor x, int[] a = {1)"), "do not match", "5:10"),
        (op("g", "Tensor x"), "not in parentheses", "5:10"),
        (op("g", "(Tensor x, int x)"), "two arguments", "5:10"),
        (op("g h", "()"), "not a name", "4:8"),
        (op("f", "()"), "defined twice", "4:8"),
        (op("g", "()") + "  inplace : (x => out)", "not a pair", "7:13"),
        (op("g", "()") + "  args : ()", "is repeated", "7:3"),
        (op("g", "()") + "  view : a : b", "not valid YAML", "7:"),
        ("- op : g\n  args : ()\n  output : Tensor(a) Tensor(b)".into(), "not a name", "6:19"),
        ("- op : g\n  args : ()".into(), "no `output`", "4:3"),
        ("- text".into(), "expected a map", "4:3"),
    ];
    for (entry, message, place) in cases {
        let error = import(&[("ops.yaml", &(op("f", "(Tensor x)") + &entry))]).unwrap_err();
        assert_has(&error.to_string(), &[message, &format!("ops.yaml:{place}")]);
    }
    assert_has(&import(&[("ops.yaml", "")]).unwrap_err().to_string(), &["found no ops"]);
}

#[test]
fn no_cut_or_missing_character_panics() {
    let spec = "- op : f\n  args : (Tensor x, str s=\"é\", int[] a={1,-2e0})\n  output : Tensor[](o){a.size()}\n  view : (x -> o)";
    for (at, c) in spec.char_indices() {
        for text in [&spec[..at], &format!("{}{}", &spec[..at], &spec[at + c.len_utf8()..])] {
            match import(&[("ops.yaml", text)]) {
                Ok(import) => assert_eq!(import.imported + import.left_out, 1, "{text}"),
                Err(error) => assert!(error.to_string().contains("ops.yaml:") || at < 2, "{text}\n{error}"),
            }
        }
    }
}

#[test]
fn only_an_earlier_import_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (specs, out, text) = (folder.path(), folder.path().join("out"), op("f", "(Tensor x)"));
    fs::write(specs.join("ops.yaml"), &text).unwrap();
    let run = |out| PaddleImport::read(specs, &built_in())?.write(out);
    assert_has(&run(specs).unwrap_err().to_string(), &["is not from an earlier import"]);
    assert_eq!((fs::read_to_string(specs.join("ops.yaml")).unwrap(), specs.join("report.md").exists()), (text, false));
    assert_eq!(run(&out).unwrap().len(), 2);
    assert_eq!(run(&out).unwrap().len(), 0);

    fs::create_dir(specs.join("more")).unwrap();
    fs::write(specs.join("more/extra.yml"), op("g", "(Tensor x)")).unwrap();
    assert_eq!(run(&out).unwrap().len(), 2);
    assert_has(&fs::read_to_string(out.join("ops.yaml")).unwrap(), &["- op: f\n", "- op: g\n"]);
}
