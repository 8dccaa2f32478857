//! A weighted sum of the elements around a point, for resizing and grid sampling.

use super::prelude::*;
use crate::formula::Place;

/// One of the elements around a point, along one axis.
#[derive(Clone, Copy)]
pub struct Tap<'f> {
    pub index: Term<'f>,
    pub weight: Term<'f>,
    /// Whether it is read. One that is not adds nothing, though it be infinite.
    pub is_read: Option<Term<'f>>,
}

/// Every combination of one tap along each axis.
pub struct Stencil<'f>(Vec<Corner<'f>>);

#[derive(Clone)]
struct Corner<'f> {
    place: Place<'f>,
    weight: Option<Term<'f>>,
    is_read: Option<Term<'f>>,
}

impl<'f> Stencil<'f> {
    /// One element, at `place` along the first axes.
    pub fn at(place: &[At<'f>]) -> Self {
        Self(vec![Corner { place: place.into(), weight: None, is_read: None }])
    }

    /// Adds an axis along which there is one element, of weight 1.
    pub fn follow(&mut self, at: At<'f>) {
        self.0.iter_mut().for_each(|corner| corner.place.push(at));
    }

    /// Adds an axis along which there are `taps`.
    pub fn widen(&mut self, taps: &[Tap<'f>]) {
        let joined = |corner: &Corner<'f>, tap: &Tap<'f>| Corner {
            place: corner.place.iter().copied().chain([At::Index(tap.index)]).collect(),
            weight: Some(corner.weight.map_or(tap.weight, |weight| weight * tap.weight)),
            is_read: corner.is_read.into_iter().chain(tap.is_read).reduce(|a, b| a & b),
        };
        self.0 = self.0.iter().flat_map(|corner| taps.iter().map(move |tap| joined(corner, tap))).collect();
    }

    pub fn sample(&self, f: &'f Formula, x: Tensor) -> Term<'f> {
        let term = |corner: &Corner<'f>| {
            let value = f.read(x, &corner.place);
            let value = corner.is_read.map_or(value, |is_read| is_read.select(value, 0));
            corner.weight.map_or(value, |weight| value * weight)
        };
        self.0.iter().map(term).reduce(|sum, term| sum + term).unwrap_or_else(|| f.float(0.0))
    }

    pub fn spread(&self, f: &'f Formula, value: Term<'f>, sums: &View) {
        for corner in &self.0 {
            f.write(
                sums,
                &corner.place,
                corner.weight.map_or(value, |weight| value * weight),
                Combine::Add,
                corner.is_read,
            );
        }
    }
}
