//! One vector pass over a tile of lines, written once for both layouts.

use crate::{number::Real, simd::*};

/// The lines that lie side by side in [`Layout::Columns`], and the least length of a row. No vector is longer.
pub const GROUP: usize = 16;
/// The vectors that are summed in the tile's own precision, before the sum moves to `f64`.
const RUN: usize = 128;

/// How the elements of a tile lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// As `[line, position]`. Vectors run along a line.
    Rows,
    /// As `[line / GROUP, position, line % GROUP]`, padded with zeros. Each lane has a line of its own.
    Columns,
}

/// Some consecutive lines of a tensor, few enough to stay in cache.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The number of the first line in the tensor.
    pub first: usize,
    pub lines: usize,
    /// The elements in a line.
    pub len: usize,
    pub layout: Layout,
    /// How many elements past this tile's the next one's lie, if they are worth fetching early.
    pub ahead: usize,
}

impl Tile {
    /// The lines that share each vector of a `total`.
    pub fn abreast(self) -> usize {
        if self.layout == Layout::Rows { 1 } else { GROUP }
    }

    /// The number of lines, with the padding.
    pub fn slots(self) -> usize {
        if self.layout == Layout::Rows { self.lines } else { self.lines.next_multiple_of(GROUP) }
    }

    /// The number of elements, with the padding.
    pub fn size(self) -> usize {
        self.slots() * self.len
    }

    /// Where an element is.
    #[inline]
    pub fn index(self, line: usize, position: usize) -> usize {
        match self.layout {
            Layout::Rows => line * self.len + position,
            Layout::Columns => (line / GROUP * self.len + position) * GROUP + line % GROUP,
        }
    }
}

/// A tile of an output that is too large for the cache. Whoever offers it must hold a
/// [`Stream`](crate::driver::stream::Stream), and leave the tile alone until that is dropped.
pub type Sink<'a, T> = Option<&'a mut [T]>;

/// Takes the sink if every vector of the tile's rows is aligned in it.
#[inline]
pub fn take_aligned<'a, T>(sink: &mut Sink<'a, T>, tile: Tile) -> Sink<'a, T> {
    sink.take_if(|out| out.as_ptr().addr().is_multiple_of(64) && tile.len.is_multiple_of(GROUP))
}

/// Runs statements over every element of a [`Tile`]. Each name is a slice outside, and a vector of its values inside.
///
/// The inputs have a value for `each` element, for each `line`, or for each `position` along a line. A `write` sets
/// each element, and may read its old value; with `=> sink` it goes to that [`Sink`] instead if it can.
/// A `max` or a `sum` sets a value for each line. A `total` adds the lines to
/// a value for each position, or in columns to [`GROUP`] such values.
macro_rules! sweep {
    (
        $cpu:expr, $tile:expr, each($($each:ident),*) $(line($($line:ident),*))? $(position($($position:ident),*))? {
            $(let $name:ident = $value:expr;)*
            $(write $out:ident = $written:expr $(=> $sink:expr)?;)?
            $(max $max:ident = $compared:expr;)?
            $(sum $sum:ident = $summed:expr;)*
            $(total $total:ident = $totalled:expr;)*
        }
    ) => {{
        let (tile, operands) = ($tile, $crate::norm::sweep::Operands {
            each: [$(&$each[..]),*],
            line: [$($(&$line[..]),*)?],
            position: [$($(&$position[..]),*)?],
            write: [$(&mut $out[..])?],
            sink: None$($(.or($crate::norm::sweep::take_aligned($sink, $tile)))?)?,
            fold: [$(&mut $max[..],)? $(&mut $sum[..]),*],
            total: [$(&mut $total[..]),*],
        });
        #[allow(unused_variables, reason = "a `write` need not read its old value")]
        let () = $crate::vectorize!($cpu, simd => operands.run(
            simd,
            tile,
            !<[&str]>::is_empty(&[$(stringify!($max))?]),
            #[inline(always)]
            |[$($each),*], [$($($line),*)?], [$($($position),*)?], [$($out)?]| {
                $(let $name = $value;)*
                ([$($written)?], [$($compared,)? $($summed),*], [$($totalled),*])
            },
        ));
    }};
}

pub(crate) use sweep;

/// The slices of a [`sweep`].
pub struct Operands<
    'a,
    T,
    const E: usize,
    const L: usize,
    const P: usize,
    const W: usize,
    const F: usize,
    const A: usize,
> {
    pub each: [&'a [T]; E],
    pub line: [&'a [T]; L],
    pub position: [&'a [T]; P],
    pub write: [&'a mut [T]; W],
    pub sink: Sink<'a, T>,
    pub fold: [&'a mut [T]; F],
    pub total: [&'a mut [T]; A],
}

type Vector<T, S> = <T as fearless_simd::SimdFloatElement>::Native<S>;

/// `[$value; N]` for each `$i`. A closure would not have the instruction set of its caller.
macro_rules! vectors {
    ($zero:expr, $N:expr, |$i:ident| $value:expr) => {{
        let (mut all, mut $i) = ([$zero; $N], 0);
        while $i < $N {
            all[$i] = $value;
            $i += 1;
        }
        all
    }};
}

impl<T: Real, const E: usize, const L: usize, const P: usize, const W: usize, const F: usize, const A: usize>
    Operands<'_, T, E, L, P, W, F, A>
{
    /// `formula` maps the inputs and the old outputs to what is written, folded and totalled.
    #[inline(always)]
    pub fn run<S: Simd>(
        mut self,
        simd: S,
        tile: Tile,
        is_max: bool,
        formula: impl Fn(
            [Vector<T, S>; E],
            [Vector<T, S>; L],
            [Vector<T, S>; P],
            [Vector<T, S>; W],
        ) -> ([Vector<T, S>; W], [Vector<T, S>; F], [Vector<T, S>; A]),
    ) {
        assert!(self.fits(tile), "an operand is shorter than its tile");
        let (len, lanes, zero) = (tile.len, Vector::<T, S>::LEN, Vector::<T, S>::splat(simd, T::ZERO));
        let start = if is_max { T::LOWEST } else { T::ZERO };
        let neutral = Vector::<T, S>::splat(simd, start);
        let numbers = Vector::<T, S>::from_fn(simd, |lane| T::of(lane as f64));
        macro_rules! combine {
            ($a:expr, $b:expr) => {
                if is_max { $a.max($b) } else { $a + $b }
            };
        }
        macro_rules! load {
            ($slices:expr, $N:expr, $at:expr) => {
                // SAFETY: the loops below stay within the tile, and every operand fits that.
                vectors!(zero, $N, |i| SimdBase::from_slice(simd, unsafe {
                    $slices[i].get_unchecked($at..$at + lanes)
                }))
            };
        }
        macro_rules! store {
            ($slices:expr, $at:expr, $values:expr) => {
                for (slice, value) in $slices.iter_mut().zip($values) {
                    // SAFETY: as for a load.
                    value.store_slice(unsafe { slice.get_unchecked_mut($at..$at + lanes) });
                }
            };
        }
        macro_rules! add_to_totals {
            ($at:expr, $values:expr) => {
                let before = load!(self.total, A, $at);
                store!(self.total, $at, vectors!(zero, A, |i| before[i] + $values[i]));
            };
        }

        if tile.layout == Layout::Columns {
            for line in (0..tile.slots()).step_by(lanes) {
                let (lines, first) = (load!(self.line, L, line), line / GROUP * GROUP * len + line % GROUP);
                let is_line = numbers.simd_lt(T::of(tile.lines as f64 - line as f64));
                let (mut folds, mut run) = ([[Into::<f64>::into(start); GROUP]; F], 0..len.min(RUN));
                let results = loop {
                    let mut partial = [neutral; F];
                    for position in run.clone() {
                        let at = first + position * GROUP;
                        let positions = vectors!(zero, P, |i| SimdBase::splat(simd, self.position[i][position]));
                        let (written, folded, totalled) =
                            formula(load!(self.each, E, at), lines, positions, load!(self.write, W, at));
                        store!(self.write, at, written);
                        let totalled = vectors!(zero, A, |i| is_line.select(totalled[i], zero));
                        add_to_totals!(position * GROUP + line % GROUP, totalled);
                        partial = vectors!(zero, F, |i| combine!(partial[i], folded[i]));
                    }
                    if len <= RUN {
                        break partial;
                    }
                    for (fold, partial) in folds.iter_mut().zip(partial) {
                        for (fold, &lane) in fold.iter_mut().zip(partial.as_slice()) {
                            *fold = combine!(*fold, Into::<f64>::into(lane));
                        }
                    }
                    if run.end == len {
                        break vectors!(zero, F, |i| SimdBase::from_fn(simd, |lane| T::of(folds[i][lane])));
                    }
                    run = run.end..len.min(run.end + RUN);
                };
                store!(self.fold, line, results);
            }
            return;
        }

        // A row ends with a vector that overlaps the one before it. That is read first and written last, so that a
        // sweep in place reads only old values.
        let (whole, last) = ((len - 1) / lanes * lanes, len - lanes);
        let is_new = numbers.simd_ge(T::of((whole - last) as f64));
        for line in 0..tile.lines {
            let (lines, first) = (vectors!(zero, L, |i| SimdBase::splat(simd, self.line[i][line])), line * len);
            macro_rules! formula_at {
                ($position:expr) => {{
                    let at = first + $position;
                    if W > 0 {
                        self.each.iter().for_each(|slice| prefetch(slice.as_ptr().wrapping_add(at + tile.ahead)));
                    }
                    formula(
                        load!(self.each, E, at),
                        lines,
                        load!(self.position, P, $position),
                        load!(self.write, W, at),
                    )
                }};
            }
            macro_rules! write_at {
                ($position:expr, $values:expr) => {
                    match (&mut self.sink, $values.first()) {
                        // SAFETY: the sink fits the tile, and is aligned for every vector of it.
                        (Some(sink), Some(&value)) => unsafe {
                            stream(value, sink.as_mut_ptr().add(first + $position).cast())
                        },
                        _ => store!(self.write, first + $position, $values),
                    }
                };
            }
            let (last_written, folded, last_totalled) = formula_at!(last);
            let mut partial = vectors!(zero, F, |i| is_new.select(folded[i], neutral));
            let (mut folds, mut position): ([f64; F], _) = ([start.into(); F], 0);
            loop {
                let end = whole.min(position + RUN * lanes);
                while position < end {
                    let (written, folded, totalled) = formula_at!(position);
                    write_at!(position, written);
                    add_to_totals!(position, totalled);
                    partial = vectors!(zero, F, |i| combine!(partial[i], folded[i]));
                    position += lanes;
                }
                for (fold, partial) in folds.iter_mut().zip(std::mem::replace(&mut partial, [neutral; F])) {
                    let value: f64 = if is_max { partial.reduce_max() } else { partial.reduce_sum() }.into();
                    *fold = combine!(*fold, value);
                }
                if position == whole {
                    break;
                }
            }
            write_at!(last, last_written);
            add_to_totals!(last, vectors!(zero, A, |i| is_new.select(last_totalled[i], zero)));
            for (slice, fold) in self.fold.iter_mut().zip(folds) {
                slice[line] = T::of(fold);
            }
        }
    }

    #[inline(always)]
    fn fits(&self, tile: Tile) -> bool {
        (tile.layout == Layout::Columns || tile.len >= GROUP)
            && self.each.iter().all(|slice| slice.len() >= tile.size())
            && self.write.iter().all(|slice| slice.len() >= tile.size())
            && self.sink.iter().all(|slice| slice.len() >= tile.size() && tile.layout == Layout::Rows)
            && self.line.iter().all(|slice| slice.len() >= tile.slots())
            && self.fold.iter().all(|slice| slice.len() >= tile.slots())
            && self.position.iter().all(|slice| slice.len() >= tile.len)
            && self.total.iter().all(|slice| slice.len() >= tile.len * tile.abreast())
    }
}

/// Stores `value` past the cache.
///
/// # Safety
/// `to` must be writable, and aligned to the vector's size.
#[inline(always)]
unsafe fn stream<S: Simd, V: SimdBase<S>>(value: V, to: *mut V::Array) {
    // SAFETY: the caller's promise. A native vector of each size proves the instruction set that stores it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match size_of::<V::Array>() {
            64 => std::arch::x86_64::_mm512_stream_si512(to.cast(), std::mem::transmute_copy(&*value)),
            32 => std::arch::x86_64::_mm256_stream_si256(to.cast(), std::mem::transmute_copy(&*value)),
            _ => std::arch::x86_64::_mm_stream_si128(to.cast(), std::mem::transmute_copy(&*value)),
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.write(*value);
    }
}

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}
