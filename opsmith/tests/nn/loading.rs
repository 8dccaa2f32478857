use std::{collections::BTreeMap, path::Path};

use opsmith::{
    checkpoint::{self, Checkpoint, Metadata},
    nn::{Embedding, Init, Leniency, Linear, Module},
    prelude::*,
};
use tempfile::tempdir;

use crate::{Tagger, assert_fails, bytes, indices, random, snapshot};

type Edit = fn(&mut BTreeMap<String, Tensor>);

fn save_edited(model: &Tagger, path: &Path, edit: Edit) -> Result<()> {
    model.save(path)?;
    let mut tensors = checkpoint::load(path)?;
    edit(&mut tensors);
    checkpoint::save(path, tensors, &Metadata::new())
}

const LAST: &str = "layers.1.weight";
const DROP: Edit = |tensors| drop(tensors.remove(LAST));
const ADD: Edit = |tensors| drop(tensors.insert("stray".into(), random(&[1], 0)));
const RESHAPE: Edit = |tensors| drop(tensors.insert(LAST.into(), random(&[4, 3], 0)));
const WIDEN: Edit = |tensors| drop(tensors.insert(LAST.into(), tensors[LAST].cast(DType::Float64).unwrap()));

#[test]
fn a_lazy_model_loads_and_trains_on() -> Result<()> {
    let (folder, saved, loaded) = (tempdir().unwrap(), Tagger::new(Init::new(1))?, Tagger::new(Init::lazy(2))?);
    saved.loss(&indices(&[1, 2, 3]))?;
    saved.save(folder.path().join("a"))?;
    loaded.load(folder.path().join("a"))?;
    assert_eq!(snapshot(&loaded), snapshot(&saved));
    assert!(loaded.members().iter().all(|(_, param)| param.get().unwrap().is_tracked() != param.is_buffer()));
    Ok(())
}

#[test]
fn a_mismatch_names_the_tensor_and_changes_nothing() -> Result<()> {
    let (folder, saved) = (tempdir().unwrap(), Tagger::new(Init::new(1))?);
    let (path, eager, lazy) = (folder.path().join("a"), Tagger::new(Init::new(2))?, Tagger::new(Init::lazy(2))?);
    let before = snapshot(&eager);
    for (edit, words) in
        [(DROP, [LAST, "lacks"]), (ADD, ["stray", "has no"]), (RESHAPE, [LAST, "[4, 3]"]), (WIDEN, [LAST, "float64"])]
    {
        save_edited(&saved, &path, edit)?;
        assert_fails(eager.load(&path), &words);
        assert_fails(lazy.load(&path), &words);
    }

    // The header is sound when it is read, and the last tensor is gone by the time that it is.
    saved.save(&path)?;
    let (file, writer) = (Checkpoint::open(&path)?, std::fs::File::options().write(true).open(&path).unwrap());
    writer.set_len(writer.metadata().unwrap().len() - 161).unwrap();
    assert_fails(eager.layers.load_from(&file, Leniency::default()), &["lacks", "has no"]);
    assert_fails(eager.load_from(&file, Leniency::default()), &["table.weight"]);

    assert_eq!(snapshot(&eager), before);
    assert!(lazy.members().iter().all(|(_, param)| !param.is_initialized()));
    Ok(())
}

#[test]
fn leniency_allows_what_it_names() -> Result<()> {
    let (folder, saved, strict) = (tempdir().unwrap(), Tagger::new(Init::new(1))?, Leniency::default());
    let path = folder.path().join("a");
    for (edit, leniency) in [
        (ADD, Leniency { extra: true, ..strict }),
        (WIDEN, Leniency { cast: true, ..strict }),
        (DROP, Leniency { missing: true, ..strict }),
    ] {
        save_edited(&saved, &path, edit)?;
        let model = Tagger::new(Init::lazy(2))?;
        model.load_from(&Checkpoint::open(&path)?, leniency)?;
        let mut expected = snapshot(&saved);
        if leniency.missing {
            expected[8] = bytes(&Tagger::new(Init::new(2))?.layers[1].weight.get()?);
        }
        assert_eq!(snapshot(&model), expected);
    }
    Ok(())
}

#[test]
fn tied_weights_are_saved_once_and_load_by_either_name() -> Result<()> {
    let (folder, init) = (tempdir().unwrap(), &mut Init::lazy(0));
    let (path, table) = (folder.path().join("a"), Embedding::new(init, 5, 2)?);
    let model = (&table, Linear { weight: table.weight.share(), bias: None });
    assert_eq!(model.parameter_count(), 10);
    model.save(&path)?;
    assert!(Checkpoint::open(&path)?.names().eq(["0.weight"]));

    checkpoint::save(&path, [("1.weight", random(&[5, 2], 0))], &Metadata::new())?;
    model.load(&path)?;
    assert_eq!(bytes(&table.weight.get()?), bytes(&random(&[5, 2], 0)));
    Ok(())
}
