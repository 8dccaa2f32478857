//! Matches a checkpoint's tensors with a model's.

use std::collections::HashSet;

use opsmith_runtime::bail;

use super::Param;
use crate::{
    Meta, Result, Tensor,
    checkpoint::{Checkpoint, about, in_file},
    ops,
};

/// The ways in which a checkpoint may differ from a model. By default it may not, and shapes never may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leniency {
    /// Pass over tensors that the model has no place for.
    pub extra: bool,
    /// Leave members that the file lacks as they are.
    pub missing: bool,
    /// Convert one float dtype to another.
    pub cast: bool,
}

/// Checks the header, then reads everything, and only then changes the model.
pub fn load(params: &[(String, &Param)], file: &Checkpoint, leniency: Leniency) -> Result<()> {
    let in_file = in_file(file.path());
    // A tied parameter is read once, by whichever of its names the file has.
    let mut found = HashSet::new();
    let present: Vec<_> =
        params.iter().filter(|(name, param)| file.contains(name) && found.insert(param.identity())).collect();
    check_names(params, &found, file, leniency).map_err(&in_file)?;
    for (name, param) in &present {
        let stored = file.meta(name)?;
        let casts = leniency.cast && stored.dtype.is_float() && param.meta().dtype.is_float();
        let meta = Meta::new(if casts { param.meta().dtype } else { stored.dtype }, stored.shape.clone());
        param.check_meta(&meta).map_err(about(name)).map_err(&in_file)?;
    }
    let read = |(name, param): &&(String, &Param)| {
        let cast = ops::cast(file.tensor(name)?, param.meta().dtype);
        cast.and_then(|tensor| param.admit(&tensor)).map_err(about(name)).map_err(&in_file)
    };
    let values: Vec<Tensor> = present.iter().map(read).collect::<Result<_>>()?;
    present.iter().zip(values).for_each(|((_, param), value)| param.store(value));
    Ok(())
}

fn check_names(
    params: &[(String, &Param)],
    found: &HashSet<*const ()>,
    file: &Checkpoint,
    leniency: Leniency,
) -> Result<()> {
    let known: HashSet<_> = params.iter().map(|(name, _)| name.as_str()).collect();
    let missing = params.iter().filter(|(_, param)| !leniency.missing && !found.contains(&param.identity()));
    let extra = file.names().filter(|name| !leniency.extra && !known.contains(name));
    let faults = [
        listed(missing.map(|(name, _)| name.as_str())).map(|names| format!("the file lacks {names}")),
        listed(extra).map(|names| format!("the model has no {names}")),
    ];
    match faults.into_iter().flatten().collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        faults => bail!(File, "{}", faults.join("; ")),
    }
}

/// The first few of `names`, if there are any.
fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let shown: Vec<_> = names.by_ref().take(8).map(|name| format!("`{name}`")).collect();
    match names.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}
