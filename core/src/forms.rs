//! What kernels derive from a weight and keep with it, such as its packed panels.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Element, Result, Scratch, memory};

/// Enough for a weight that meets two methods, forward and in a gradient.
const MAX_FORMS: usize = 4;

/// The bytes of all forms in the process, and the most that they may take.
pub(crate) static KEPT: AtomicUsize = AtomicUsize::new(0);
pub(crate) static LIMIT: AtomicUsize = AtomicUsize::new(memory::DEFAULT_PACKED_LIMIT);

/// Bytes that count against the limit until they are dropped.
struct Allowance(usize);

impl Allowance {
    fn take(bytes: usize) -> Option<Self> {
        let fits = |kept: usize| kept.checked_add(bytes).filter(|&total| total <= LIMIT.load(Relaxed));
        KEPT.fetch_update(Relaxed, Relaxed, fits).ok().map(|_| Self(bytes))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        KEPT.fetch_sub(self.0, Relaxed);
    }
}

struct Form {
    name: &'static str,
    key: Box<[usize]>,
    bytes: Scratch<u8>,
    _allowance: Allowance,
}

/// The rearranged copies of one [weight](crate::Dense::into_weight). Its memory is never written, so none goes stale.
#[derive(Default)]
pub struct Forms([OnceLock<Form>; MAX_FORMS]);

impl Forms {
    /// The `len` elements that `fill` wrote when this `name` and `key` were first asked for. The key must hold all that
    /// they depend on, such as the address and strides of the view.
    ///
    /// It is `None` if the weight has too many forms, or [all weights](memory::set_packed_limit) too many bytes.
    pub fn get<T: Element + bytemuck::Pod>(
        &self,
        (name, key): (&'static str, &[usize]),
        len: usize,
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Option<&[T]>> {
        let size = len.saturating_mul(size_of::<T>());
        let is_wanted = |form: &&Form| form.name == name && *form.key == *key && form.bytes.len() == size;
        if let Some(form) = self.0.iter().filter_map(OnceLock::get).find(is_wanted) {
            return Ok(Some(bytemuck::cast_slice(&form.bytes)));
        }
        if self.0[MAX_FORMS - 1].get().is_some() {
            return Ok(None);
        }
        let Some(allowance) = Allowance::take(size) else { return Ok(None) };
        let Ok(mut bytes) = Scratch::of_plain(size) else { return Ok(None) };
        fill(bytemuck::cast_slice_mut(&mut bytes))?;
        // Threads that race each make the form, and all but one drop theirs.
        let mut made = Some(Form { name, key: key.into(), bytes, _allowance: allowance });
        let mut forms =
            self.0.iter().map(|slot| slot.get_or_init(|| made.take().expect("a stored form ends the search")));
        Ok(forms.find(is_wanted).map(|form| bytemuck::cast_slice(&form.bytes)))
    }
}

impl std::fmt::Debug for Forms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().filter_map(OnceLock::get).map(|form| form.name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{DType, Dense, layout::Placement};

    fn form(dense: &Dense, key: usize, value: f32) -> Option<f32> {
        let fill = |to: &mut [f32]| {
            to.fill(value);
            Ok(())
        };
        dense.view().forms()?.get(("test", &[key]), 3, fill).unwrap().map(|form| form[2])
    }

    #[test]
    fn views_of_a_weight_share_a_bounded_number_of_forms() -> Result<()> {
        let plain = Arc::new(Dense::from_slice(&[1f32, 2.0], &[2])?);
        let weight = plain.clone().into_weight();
        let view = Dense::place(&weight, [1].into(), Placement::new([1].into_iter().collect()))?;
        assert_eq!([form(&plain, 0, 1.0), form(&weight, 0, 2.0), form(&view, 0, 3.0)], [None, Some(2.0), Some(2.0)]);
        assert_eq!(form(&weight.clone().into_weight(), 0, 4.0), Some(2.0));
        assert_eq!((0..9).filter_map(|key| form(&weight, key, 5.0)).count(), MAX_FORMS);
        Ok(())
    }

    #[test]
    fn no_handle_can_write_a_weight() -> Result<()> {
        let mut plain = Arc::new(Dense::from_vec(vec![1f32, 2.0], &[2])?);
        let mut weight = plain.clone().into_weight();
        assert!(Arc::get_mut(&mut plain).is_none());
        drop(plain);
        assert!(!Arc::get_mut(&mut weight).is_some_and(Dense::is_unshared) && weight.into_vec::<f32>().is_err());

        static LENT: [f32; 2] = [1.0, 2.0];
        // SAFETY: a static is never freed or written.
        let lent = Arc::new(unsafe { Dense::from_foreign(DType::Float32, LENT.as_ptr().cast(), 2, Box::new(())) });
        let view = Dense::place_shared(&lent, &[1].into(), &Placement::new([1].into_iter().collect()))?;
        assert!([lent, view].iter().all(|dense| dense.clone().into_weight().view().forms().is_none()));
        Ok(())
    }
}
