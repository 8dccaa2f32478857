//! Attention, for a band of queries at a time, so that memory is linear in the length.

use std::ops::Range;

use super::{prelude::*, reduce::EXPONENTIAL_SUM, scan::scan};
use crate::formula::{
    Contraction, Factor,
    Role::{self, Batch, Column, Depth, Row},
};

/// The scores of a band, unless one query has more.
const BAND_SCORES: usize = 1 << 24;

/// Every tensor has the axes of the batch, the head, and these.
const QUERY: usize = 2;
const KEY: usize = 3;
const FEATURE: usize = 4;

fn per_query(x: Tensor) -> View {
    View::from(x).spread(&[0, 1, QUERY, FEATURE], 5)
}

fn per_key(x: Tensor) -> View {
    View::from(x).spread(&[0, 1, KEY, FEATURE], 5)
}

fn per_score(x: impl Into<View>) -> View {
    x.into().raised(4).spread(&[0, 1, QUERY, KEY], 5)
}

struct Attention {
    stream: &'static Stream,
    query: View,
    key: View,
    mask: Option<View>,
    causal: bool,
}

/// Some of the queries, and their scores.
struct Band<'a> {
    attention: &'a Attention,
    queries: Range<usize>,
    /// That of the scores.
    shape: Extents,
}

impl Attention {
    fn new(on: On, query: Tensor, key: Tensor, mask: Option<Tensor>, causal: bool) -> Result<Self> {
        Ok(Self {
            stream: Stream::of(on)?,
            query: per_query(query),
            key: per_key(key),
            mask: mask.map(per_score),
            causal,
        })
    }

    fn scale(&self) -> f64 {
        (self.query.shape[FEATURE].max(1) as f64).sqrt().recip()
    }

    /// `x` with zeros for what is not finite, if a query must not meet that in the keys that are hidden from it.
    fn finite(&self, x: View) -> Result<View> {
        if !self.causal {
            return Ok(x);
        }
        let finite = self.stream.temporary(x.dtype, &x.shape)?;
        self.stream.map(&x.shape, &|f| f.store(&finite, f.load(&x).is_finite().select(f.load(&x), 0)))?;
        Ok(finite)
    }

    /// For each key, the sum of what [`finite`](Self::finite) takes out of `values` up to there.
    fn unbounded_so_far(&self, values: &View) -> Result<View> {
        let temporary = || self.stream.temporary(DType::Float32, &values.shape);
        let (unbounded, sums) = (temporary()?, temporary()?);
        self.stream
            .map(&values.shape, &|f| f.store(&unbounded, (!f.load(values).is_finite()).select(f.load(values), 0)))?;
        scan(self.stream, &unbounded, KEY, false, &sums).map(|()| sums)
    }

    fn bands(&self) -> impl Iterator<Item = Band<'_>> {
        let ([batch, heads, count], keys) = ([0, 1, QUERY].map(|axis| self.query.shape[axis]), self.key.shape[KEY]);
        let height = (BAND_SCORES / batch.saturating_mul(heads).saturating_mul(keys).max(1)).max(1);
        (0..if batch.min(heads) == 0 { 0 } else { count }).step_by(height).map(move |start| {
            let queries = start..count.min(start + height);
            Band { attention: self, shape: [batch, heads, queries.len(), keys, 1].into(), queries }
        })
    }
}

impl Band<'_> {
    /// The band's part of a tensor that may be broadcast along the queries.
    fn part(&self, view: &View) -> View {
        if view.shape[QUERY] == 1 { view.clone() } else { view.narrowed(QUERY, self.queries.start, self.queries.len()) }
    }

    fn query<'f>(&self, f: &'f Formula) -> Term<'f> {
        f.coordinate(QUERY) + self.queries.start
    }

    /// `value` at a key that the query may see, and `hidden` at the others.
    fn if_seen<'f>(&self, f: &'f Formula, value: Term<'f>, hidden: f64) -> Term<'f> {
        if self.attention.causal { f.coordinate(KEY).at_most(self.query(f)).select(value, hidden) } else { value }
    }

    fn temporary(&self) -> Result<View> {
        self.attention.stream.temporary(DType::Float32, &self.shape)
    }

    /// Multiplies two tensors. `roles` are those of the queries, the keys and the features.
    fn multiply(
        &self,
        [x, y]: [&View; 2],
        roles: [Role; 3],
        epilogue: &dyn for<'f> Fn(&'f Formula, Term<'f>) -> Term<'f>,
        out: &View,
    ) -> Result<()> {
        let mut shape = self.shape.clone();
        shape[FEATURE] = y.shape[FEATURE];
        let (roles, factors) =
            (&[Batch, Batch, roles[0], roles[1], roles[2]], [x, y].map(|view| Factor::View(view.clone())));
        Contraction { shape: &shape, roles, factors, epilogue: Some(epilogue), out: out.clone() }
            .run(self.attention.stream)
    }

    /// The softmax of the scores, and each query's greatest score and sum of exponentials. All are zeros for a query that
    /// sees no key.
    fn weights(&self) -> Result<(View, [View; 2])> {
        let Attention { stream, query, key, mask, .. } = self.attention;
        let (scores, weights) = (self.temporary()?, self.temporary()?);
        let masked: &dyn for<'f> Fn(&'f Formula, Term<'f>) -> Term<'f> = &|f, product| {
            let score = product * self.attention.scale();
            let score = mask.as_ref().map_or(score, |mask| score + f.load(self.part(mask)));
            self.if_seen(f, score, f64::NEG_INFINITY)
        };
        self.multiply([&self.part(query), key], [Row, Column, Depth], masked, &scores)?;
        let over_keys = Reduction::of(&scores, |axis| axis == KEY);
        let [peak, sum] =
            stream.statistics(&over_keys, EXPONENTIAL_SUM, &|f| [f.load(&scores), f.float(1.0)], &|[peak, sum]| {
                [peak, sum].map(|value| (!peak.equals(f64::NEG_INFINITY)).select(value, 0))
            })?;
        stream.map(&self.shape, &|f| {
            let sum = f.load(&sum);
            let weight = (!sum.equals(0)).select((f.load(&scores) - f.load(&peak)).exp() / sum, 0);
            f.store(&weights, self.if_seen(f, weight, 0.0));
        })?;
        Ok((weights, [peak, sum]))
    }
}

pub fn attention(
    on: On,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Option<Tensor>,
    causal: bool,
    out: Tensor,
    log_sum: Tensor,
) -> Result<()> {
    let attention = Attention::new(on, query, key, mask, causal)?;
    let (values, keys) = (attention.finite(per_key(value))?, value.shape()[2]);
    let unbounded = (causal && keys > 0).then(|| attention.unbounded_so_far(&per_key(value))).transpose()?;
    for band in attention.bands() {
        let (weights, [peak, sum]) = band.weights()?;
        let completed: &dyn for<'f> Fn(&'f Formula, Term<'f>) -> Term<'f> = &|f, mean| {
            let seen = |unbounded| mean + f.read(unbounded, &f.along(5, KEY, band.query(f).min(keys - 1)));
            (!f.load(&sum).equals(0)).select(unbounded.as_ref().map_or(mean, seen), 0)
        };
        band.multiply([&weights, &values], [Row, Depth, Column], completed, &band.part(&per_query(out)))?;
        let log_sum = band.part(&per_query(log_sum));
        attention.stream.map(&log_sum.shape, &|f| {
            let sum = f.load(&sum);
            f.store(&log_sum, (f.coordinate(FEATURE).equals(0) | sum.equals(0)).select(f.load(&peak), sum.log()));
        })?;
    }
    Ok(())
}

pub fn attention_grad(
    on: On,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Option<Tensor>,
    _out: Tensor,
    _log_sum: Tensor,
    grad: Tensor,
    causal: bool,
    query_grad: Option<Tensor>,
    key_grad: Option<Tensor>,
    value_grad: Option<Tensor>,
    mask_grad: Option<Tensor>,
) -> Result<()> {
    let attention = Attention::new(on, query, key, mask, causal)?;
    let (stream, scale) = (attention.stream, attention.scale());
    let (queries, keys) = (attention.finite(per_query(query))?, attention.finite(per_key(key))?);
    // These have a share from every band.
    let outs = [key_grad.map(per_key), value_grad.map(per_key), mask_grad.map(per_score)];
    let zeros =
        |out: &View| stream.temporary(DType::Float32, &out.shape).and_then(|sums| stream.fill(&sums, 0).map(|()| sums));
    let mut sums = outs.iter().map(|out| out.as_ref().map(zeros).transpose()).collect::<Result<Vec<_>>>()?;
    for band in attention.bands() {
        let ((weights, [_, sum]), grad) = (band.weights()?, band.part(&per_query(grad)));
        let (pulls, slopes) = (band.temporary()?, band.temporary()?);
        band.multiply(
            [&grad, &per_key(value)],
            [Row, Column, Depth],
            &|f, pull| band.if_seen(f, (!f.load(&sum).equals(0)).select(pull, 0), 0.0),
            &pulls,
        )?;
        let (over_keys, add) = (Reduction::of(&pulls, |axis| axis == KEY), Reducer::sums(DType::Float32));
        let [mean] = stream.statistics(&over_keys, add, &|f| [f.load(&weights) * f.load(&pulls)], &|sum| sum)?;
        stream.map(&band.shape, &|f| {
            let slope = band.if_seen(f, f.load(&weights) * (f.load(&pulls) - f.load(&mean)), 0.0);
            f.store(&slopes, slope);
            sums[2].iter().for_each(|sums| f.write(band.part(sums), &f.broadcasting(5), slope, Combine::Add, None));
        })?;
        if let Some(out) = query_grad {
            band.multiply([&slopes, &keys], [Row, Depth, Column], &|_, sum| sum * scale, &band.part(&per_query(out)))?;
        }
        let shares = [([&slopes, &band.part(&queries)], scale), ([&weights, &grad], 1.0)];
        for (sums, (factors, scale)) in sums.iter_mut().zip(shares) {
            let Some(sums) = sums else { continue };
            let before = std::mem::replace(sums, stream.temporary(DType::Float32, &sums.shape)?);
            band.multiply(factors, [Depth, Row, Column], &|f, sum| f.load(&before) + sum * scale, sums)?;
        }
    }
    sums.iter().flatten().zip(outs.iter().flatten()).try_for_each(|(sums, out)| stream.convert(sums, out))
}
