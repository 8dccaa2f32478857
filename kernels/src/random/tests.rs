use super::*;
use crate::reduce::tests::on_each_isa;

const COUNT: usize = 40_001;

/// The one result that every instruction set and thread count gives.
fn drawn<T: Float>(kernel: impl Fn(&Cpu, Out<T>) -> Result<()>) -> Vec<f64> {
    let results = on_each_isa(&[COUNT], kernel);
    assert!(results.iter().all(|result| *result == results[0]));
    results[0].iter().map(|value| value.cast()).collect()
}

fn uniforms<T: Float>(min: f64, max: f64, seed: i64) -> Vec<f64> {
    drawn::<T>(|cpu, out| uniform(cpu, &[], min, max, T::DTYPE, Some(seed), out))
}

fn truncated<T: Float>(mean: f64, std: f64, a: f64, b: f64) -> Vec<f64> {
    drawn::<T>(|cpu, out| truncated_gaussian_random(cpu, &[], mean, std, a, b, T::DTYPE, Some(5), out))
}

/// The Kolmogorov-Smirnov test, at a level of 0.1%.
#[track_caller]
fn assert_distributed(mut values: Vec<f64>, cdf: impl Fn(f64) -> f64) {
    values.sort_by(f64::total_cmp);
    let count = values.len() as f64;
    let gaps = values.iter().enumerate().map(|(i, &value)| (cdf(value) - (i as f64 + 0.5) / count).abs());
    let statistic = gaps.max_by(f64::total_cmp).unwrap() * count.sqrt();
    assert!(statistic < 1.95, "{statistic}");
}

/// For values with a mean of 0 and a variance of 1.
#[track_caller]
fn assert_uncorrelated(first: &[f64], second: &[f64]) {
    let sum: f64 = first.iter().zip(second).map(|(a, b)| a * b).sum();
    assert!(sum.abs() < 4.0 * (first.len().min(second.len()) as f64).sqrt(), "{sum}");
}

#[test]
fn the_generator_gives_the_published_answers() {
    assert_eq!(Stream::new(0, 0, 0).draw(0), [0xe169_c58d_6627_e8d5, 0x9b00_dbd8_bc57_ac4c]);
    let ones = Stream::new(u64::MAX, u32::MAX, u64::MAX).draw(u32::MAX.into());
    assert_eq!(ones, [0x41c8_3b0e_408f_276d, 0x6d54_51fd_a20b_c7c6]);
}

#[test]
fn uniform_is_even_and_neighbouring_seeds_are_independent() {
    assert_distributed(uniforms::<f32>(-1.0, 2.0, 1), |value| (value + 1.0) / 3.0);
    assert_distributed(uniforms::<f64>(-1.5e308, 1.5e308, 1), |value| value / 1.5e308 / 2.0 + 0.5);
    let [first, second] = [7, 8].map(|seed| uniforms::<f32>(-3f64.sqrt(), 3f64.sqrt(), seed));
    for lag in [1, 2, 4, BLOCK] {
        assert_uncorrelated(&first[lag..], &first);
        assert_uncorrelated(&first[lag - 1..], &second);
    }
}

#[test]
fn bounds_hold_after_rounding() {
    for (min, max) in [(0.0, 1.0), (-1.0, 0.0), (0.1, 0.11), (-0.33, -0.3), (-1e-6, 1e-7)] {
        let values = [uniforms::<bf16>(min, max, 1), uniforms::<f16>(min, max, 1), uniforms::<f32>(min, max, 1)];
        assert!(values.concat().iter().all(|value| (min..max).contains(value)), "{min} {max}");
    }
    assert!(uniforms::<f32>(0.5, 0.5, 1).iter().all(|&value| value == 0.5));
    assert!(truncated::<bf16>(0.3, 0.01, -1.0, 2.0).iter().all(|value| (0.29..=0.32).contains(value)));
    assert!(truncated::<f32>(0.25, 0.0, f64::NEG_INFINITY, 1.0).iter().all(|&value| value == 0.25));
    assert!(truncated::<f64>(0.0, 1.0, 1e300, f64::INFINITY).iter().all(|&value| value == 1e300));
    assert!(truncated::<f32>(0.0, 1.0, 0.0, 1e-300).iter().all(|&value| value == 0.0));
}

#[test]
fn gaussian_has_its_distribution_and_moments() {
    let single = drawn::<f32>(|cpu, out| gaussian(cpu, &[], 1.0, 0.5, DType::Float32, Some(3), out));
    let double = drawn::<f64>(|cpu, out| gaussian(cpu, &[], 1.0, 0.5, DType::Float64, Some(3), out));
    for values in [single, double] {
        let values: Vec<f64> = values.iter().map(|value| (value - 1.0) / 0.5).collect();
        for (power, expected, spread) in [(1, 0.0, 1.0), (2, 1.0, 1.5), (3, 0.0, 3.9), (4, 3.0, 9.8)] {
            let moment = values.iter().map(|value| value.powi(power)).sum::<f64>() / COUNT as f64;
            assert!((moment - expected).abs() < 4.0 * spread / (COUNT as f64).sqrt(), "{power}: {moment}");
        }
        let squares: Vec<f64> = values.iter().map(|value| (value * value - 1.0) / 2f64.sqrt()).collect();
        assert_uncorrelated(&squares[BLOCK / 2..], &squares);
        assert_distributed(values, |value| libm::erfc(-value / 2f64.sqrt()) / 2.0);
    }
}

#[test]
fn truncation_is_right_in_tails_and_on_narrow_intervals() {
    let infinity = f64::INFINITY;
    let around = [(-2.0, 2.0), (-0.1, infinity), (-0.2, 1.7), (-1e-4, 2e-4)];
    let aside = [(0.0, 0.5), (0.0, infinity), (8.0, 9.0), (-9.0, -8.0), (40.0, infinity), (1.0, 1.001f64)];
    for (a, b) in around.into_iter().chain(aside) {
        // Integrates the density relative to its highest point, since the tails underflow.
        let (mode, step) = (0f64.clamp(a, b), (b.min(a + 9.0) - a) / 20_000.0);
        let density = |i: usize| ((mode * mode - (a + (i as f64 + 0.5) * step).powi(2)) / 2.0).exp();
        let mut masses = vec![0.0];
        (0..20_000).for_each(|i| masses.push(masses[i] + density(i)));
        let cdf = |z: f64| {
            let steps = (z - a) / step;
            (masses[steps as usize] + steps.fract() * density(steps as usize)) / masses[20_000]
        };
        for values in [truncated::<f32>(0.0, 2.0, a, b), truncated::<f64>(0.0, 2.0, a, b)] {
            assert!(values.iter().all(|value| (2.0 * a..=2.0 * b).contains(value)), "{a} {b}");
            assert_distributed(values, |value| cdf(value / 2.0));
        }
    }
}

#[test]
fn dropout_keeps_its_share_and_scales_it() -> Result<()> {
    let elements: Vec<f16> = (0..COUNT).map(|i| f16::from_f32((i % 7 + 1) as f32)).collect();
    let x = View::new(&elements, &[COUNT])?;
    for (p, training, share, scale) in
        [(0.75, true, 0.25, 4.0), (0.0, true, 1.0, 1.0), (1.0, true, 0.0, 0.0), (0.5, false, 1.0, 1.0)]
    {
        let run = |cpu: &Cpu, out: Out<f16>, mask: Out<bool>| dropout(cpu, x, p, training, Some(1), out, mask);
        let mask =
            on_each_isa(&[COUNT], |cpu, mask| run(cpu, Out::new(&mut elements.clone(), &[COUNT])?, mask)).remove(0);
        let kept = mask.iter().filter(|&&kept| kept).count() as f64 / COUNT as f64;
        assert!((kept - share).abs() <= 4.0 * (share * (1.0 - share) / COUNT as f64).sqrt(), "{p}: {kept}");

        let expected: Vec<f64> =
            elements.iter().zip(&mask).map(|(x, &kept)| x.to_f64() * scale * f64::from(kept)).collect();
        assert!(drawn(|cpu, out| run(cpu, out, Out::new(&mut mask.clone(), &[COUNT])?)) == expected);
        assert!(drawn(|cpu, out| apply_mask(cpu, x, View::new(&mask, &[COUNT])?, p, training, out)) == expected);
    }
    Ok(())
}

#[test]
fn the_sequence_of_seeds_moves_on_and_restarts() {
    let take = |seed| {
        set_seed(seed);
        [given_or_next(None), given_or_next(None)]
    };
    let (first, again, other) = (take(1), take(1), take(2));
    assert!(first == again && first[0] != first[1] && !first.iter().any(|seed| other.contains(seed)));
}
