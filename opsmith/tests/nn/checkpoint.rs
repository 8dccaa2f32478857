use std::{collections::BTreeMap, fs, path::Path};

use opsmith::{
    checkpoint::{self, Checkpoint, Metadata},
    prelude::*,
    runtime::{Dense, Value},
    testing::split_mix,
};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::tempdir;

use crate::{assert_fails, bytes, floats, random};

fn write_raw(path: &Path, header: &str, data: &[u8]) {
    fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()).unwrap();
}

fn every_kind() -> Result<BTreeMap<String, Tensor>> {
    let mut tensors = BTreeMap::new();
    for dtype in DType::ALL {
        let noise: Vec<_> = (0..6 * dtype.size() as u64).map(|i| split_mix(i) as u8 & 0xf9).collect();
        let full = Tensor::from(Value::from(Dense::from_bytes(dtype, &[2, 3], &noise)?));
        tensors.insert(format!("{dtype} \"strided\"\n"), full.transpose([1, 0])?);
        tensors.insert(format!("{dtype}.empty"), full.slice([1], [0], [0], [1])?);
        tensors.insert(format!("{dtype}.scalar"), full.slice([0, 1], [1, 1], [2, 2], [1, 1])?.reshape([0i64; 0])?);
        tensors.insert(dtype.to_string(), full);
    }
    Ok(tensors)
}

#[test]
fn every_dtype_and_layout_comes_back_exactly() -> Result<()> {
    let (folder, tensors) = (tempdir().unwrap(), every_kind()?);
    let (path, metadata) = (folder.path().join("a"), Metadata::from([("note".into(), "\"é\"\n".into())]));
    checkpoint::save(&path, &tensors, &metadata)?;

    let file = Checkpoint::open(&path)?;
    assert_eq!(*file.metadata(), metadata);
    assert!(file.names().eq(tensors.keys()));
    for (name, loaded) in checkpoint::load(&path)? {
        assert_eq!((loaded.meta(), file.meta(&name)?), (tensors[&name].meta(), tensors[&name].meta()));
        assert_eq!(bytes(&loaded), bytes(&tensors[&name]), "{name}");
    }

    let written = fs::read(&path).unwrap();
    checkpoint::save(&path, tensors.iter().rev(), &metadata)?;
    assert_eq!(fs::read(&path).unwrap(), written);

    let theirs = SafeTensors::deserialize(&written).unwrap();
    tensors.iter().for_each(|(name, tensor)| assert_eq!(theirs.tensor(name).unwrap().data(), bytes(tensor)));
    assert_eq!(theirs.tensor("complex128").unwrap().shape(), [2, 3, 2]);
    Ok(())
}

#[test]
fn reads_what_the_reference_writer_writes() -> Result<()> {
    let folder = tempdir().unwrap();
    let (path, data) = (folder.path().join("a"), 1.5f32.to_le_bytes());
    let view = |dtype, count| TensorView::new(dtype, vec![count], &data).unwrap();
    let views = [("x", view(Dtype::F32, 1)), ("ids", view(Dtype::U32, 1)), ("flags", view(Dtype::BOOL, 4))];
    fs::write(&path, safetensors::serialize(views, None).unwrap()).unwrap();

    let file = Checkpoint::open(&path)?;
    assert_eq!(floats(&file.tensor("x")?), [1.5]);
    assert_eq!(bytes(&file.tensor("flags")?), [0, 0, 1, 1]);
    assert_fails(file.tensor("ids"), &["`ids`", "U32"]);
    assert_fails(file.tensor("flag"), &["no tensor `flag`", "`flags`"]);
    Ok(())
}

#[test]
fn a_damaged_header_names_its_tensor() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a");
    let good = r#""a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}"#;
    for (record, cause) in [
        (r#"{"dtype":"F32","shape":[2],"data_offsets":[4,8]}"#, "takes 8 bytes"),
        (r#"{"dtype":"F32","shape":[1],"data_offsets":[8,4]}"#, "offsets"),
        (r#"{"dtype":"F32","shape":[1],"data_offsets":[2,6]}"#, "starts at"),
        (r#"{"dtype":"U8","shape":[2],"data_offsets":[4,6]}"#, "stray"),
        (r#"{"dtype":"U8","shape":[1000000000000],"data_offsets":[4,1000000000004]}"#, "cut short"),
        (r#"{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[4,8]}"#, "overflows"),
        (r#"{"dtype":"F32","shape":[0,18446744073709551615],"data_offsets":[4,4]}"#, "overflows"),
        (r#"{"dtype":"F32","shape":[-1],"data_offsets":[4,8]}"#, "-1"),
        (r#"{"dtype":"F33","shape":[1],"data_offsets":[4,8]}"#, "F33"),
        (r#"{"dtype":"F32","shape":[1]}"#, "data_offsets"),
    ] {
        write_raw(&path, &format!(r#"{{{good},"w":{record}}}"#), &[0; 8]);
        assert_fails(Checkpoint::open(&path), &["`w`", cause, &path.display().to_string()]);
    }
    write_raw(&path, &format!("{{{good},{good}}}"), &[0; 4]);
    assert_fails(Checkpoint::open(&path), &["`a`", "twice"]);
    write_raw(&path, &format!(r#"{{{good},"__metadata__":{{"opsmith.complex128":"[\"a\"]"}}}}"#), &[0; 4]);
    assert_fails(Checkpoint::open(&path), &["`a`", "complex128"]);
    fs::write(&path, [0xff; 64]).unwrap();
    assert_fails(Checkpoint::open(&path), &["not a safetensors file"]);
}

#[test]
fn no_cut_or_changed_byte_causes_a_panic() -> Result<()> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a");
    let tensors = [("a", random(&[2, 3], 0)), ("z", random(&[2], 1).cast(DType::Complex128)?)];
    checkpoint::save(&path, tensors, &Metadata::new())?;
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        fs::write(&path, &whole[..at]).unwrap();
        assert_fails(checkpoint::load(&path), &[if at + 24 >= whole.len() { "`a`" } else { "cannot load" }]);

        let mut changed = whole.clone();
        changed[at] ^= 1 << (split_mix(at as u64) % 8);
        fs::write(&path, changed).unwrap();
        if let Ok(tensors) = checkpoint::load(&path) {
            assert_eq!(tensors.values().map(|tensor| bytes(tensor).len()).sum::<usize>(), 56);
        }
    }
    Ok(())
}

#[test]
fn a_save_that_fails_leaves_the_previous_file_and_nothing_else() -> Result<()> {
    let folder = tempdir().unwrap();
    let (path, x, none) = (folder.path().join("a"), random(&[10_000], 0), Metadata::new());
    checkpoint::save(&path, [("x", &x)], &none)?;
    let before = fs::read(&path).unwrap();

    // It has no elements to write, which shows only after those of `x` are written.
    let hollow = Tensor::from(Value::hollow(x.meta().clone(), Device::CPU));
    assert_fails(checkpoint::save(&path, [("x", &x), ("y", &hollow)], &none), &["`y`"]);
    assert_fails(checkpoint::save(&path, [("x", &x), ("x", &x)], &none), &["two tensors", "`x`"]);
    assert_fails(checkpoint::save(&path, [("__metadata__", &x)], &none), &["reserves"]);
    assert_fails(checkpoint::save(folder.path(), [("x", &x)], &none), &["not a regular file"]);
    assert_fails(checkpoint::save(folder.path().join("no/such"), [("x", &x)], &none), &["cannot save"]);
    assert_eq!(fs::read(&path).unwrap(), before);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
mod unix {
    use std::{
        os::unix::{fs::PermissionsExt, process::ExitStatusExt},
        process::Command,
    };

    use super::*;

    /// Runs itself again with a limit on the size of files, which kills that process in the middle of its save.
    #[test]
    fn a_save_that_is_killed_leaves_the_previous_file() -> Result<()> {
        const TARGET: &str = "OPSMITH_TEST_SAVE_TO";
        if let Some(path) = std::env::var_os(TARGET) {
            return checkpoint::save(path, [("x", random(&[1 << 18], 1))], &Metadata::new());
        }
        let folder = tempdir().unwrap();
        let (path, x) = (folder.path().join("a"), random(&[100], 0));
        checkpoint::save(&path, [("x", &x)], &Metadata::new())?;

        let child = Command::new("sh")
            .args(["-c", r#"ulimit -c 0; ulimit -f 64; exec "$0" a_save_that_is_killed"#])
            .arg(std::env::current_exe().unwrap())
            .env(TARGET, &path)
            .output()
            .unwrap();
        assert!(child.status.signal().is_some(), "{child:?}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "the save had begun");
        assert_eq!(floats(&checkpoint::load(&path)?["x"]), floats(&x));
        Ok(())
    }

    #[test]
    fn permissions_and_links_are_those_of_an_ordinary_write() -> Result<()> {
        let folder = tempdir().unwrap();
        let [path, plain, link] = ["a", "plain", "link"].map(|name| folder.path().join(name));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        checkpoint::save(&path, [("old", random(&[1], 0))], &Metadata::new())?;
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&path), mode(&plain));

        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        checkpoint::save(&link, [("new", random(&[1], 0))], &Metadata::new())?;
        assert!(link.is_symlink() && Checkpoint::open(&path)?.contains("new"));
        assert_eq!(mode(&path), 0o640);
        Ok(())
    }
}
