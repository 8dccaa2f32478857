//! How many cases ran wholly on a device.

use std::{collections::BTreeMap, fmt};

use opsmith::DType;

/// For each dtype: the cases with such an input that ran with no fallback, and all of them.
#[derive(Default)]
pub struct Coverage(BTreeMap<DType, (usize, usize)>);

impl Coverage {
    pub fn add(&mut self, inputs: impl Iterator<Item = DType>, fell_back: bool) {
        for dtype in inputs.collect::<opsmith::runtime::DTypeSet>().iter() {
            let (native, all) = self.0.entry(dtype).or_default();
            *native += usize::from(!fell_back);
            *all += 1;
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(dtype, &(native, all))| {
            let share = 100.0 * native as f64 / all as f64;
            writeln!(f, "{dtype}: {native} of {all} cases ran with no fallback ({share:.1}%)")
        })
    }
}
