//! Evaluates the C++ arithmetic of a default, such as `1.0f/8` or `(2 << 12) - 1`.

use crate::signature::Literal::{self, Bool, Float, Int};

/// Bounds the recursion.
const MAX_BYTES: usize = 256;
/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 3] = [&["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

/// The bool or finite number that `text` stands for. A float keeps its written digits, whatever its suffix.
pub(super) fn evaluate(text: &str) -> Option<Literal> {
    let mut rest = Some(text).filter(|text| text.len() <= MAX_BYTES)?;
    let value = binary(&mut rest, 0).filter(|_| rest.trim().is_empty())?;
    as_float(&value).is_some_and(f64::is_finite).then_some(value)
}

pub(super) fn as_float(value: &Literal) -> Option<f64> {
    match *value {
        Bool(value) => Some(value.into()),
        Int(value) => Some(value as f64),
        Float(value) => Some(value),
        _ => None,
    }
}

fn eat(rest: &mut &str, token: &str) -> bool {
    rest.trim_start().strip_prefix(token).map(|after| *rest = after).is_some()
}

fn binary(rest: &mut &str, level: usize) -> Option<Literal> {
    let Some(operators) = OPERATORS.get(level) else { return unary(rest) };
    let mut value = binary(rest, level + 1)?;
    while let Some(operator) = operators.iter().find(|operator| eat(rest, operator)) {
        value = apply(operator, &value, &binary(rest, level + 1)?)?;
    }
    Some(value)
}

fn apply(operator: &str, a: &Literal, b: &Literal) -> Option<Literal> {
    if let (&Int(a), &Int(b)) = (a, b) {
        let power = || 2i64.checked_pow(b.try_into().ok()?);
        let result = match operator {
            "<<" => a.checked_mul(power()?),
            ">>" => a.checked_div_euclid(power()?),
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            "/" => a.checked_div(b),
            _ => a.checked_rem(b),
        };
        return result.map(Int);
    }
    let (a, b) = (as_float(a)?, as_float(b)?);
    match operator {
        "+" => Some(Float(a + b)),
        "-" => Some(Float(a - b)),
        "*" => Some(Float(a * b)),
        "/" => Some(Float(a / b)),
        _ => None,
    }
}

fn unary(rest: &mut &str) -> Option<Literal> {
    if eat(rest, "-") {
        return apply("*", &Int(-1), &unary(rest)?);
    }
    if eat(rest, "+") {
        return unary(rest);
    }
    if eat(rest, "(") {
        return binary(rest, 0).filter(|_| eat(rest, ")"));
    }
    let text = rest.trim_start();
    let is_exponent_sign = |at: usize| text[..at].ends_with(['e', 'E']) && text[at..].starts_with(['+', '-']);
    let is_inside = |&(at, c): &(usize, char)| c.is_ascii_alphanumeric() || "_.".contains(c) || is_exponent_sign(at);
    let (word, after) = text.split_at(text.char_indices().take_while(is_inside).count());
    *rest = after;
    literal(word)
}

fn literal(word: &str) -> Option<Literal> {
    let digits = word.trim_end_matches(['l', 'L', 'u', 'U']);
    match word {
        "true" | "false" => word.parse().map(Bool).ok(),
        "INT_MAX" | "INT32_MAX" => Some(Int(i32::MAX.into())),
        "INT_MIN" | "INT32_MIN" => Some(Int(i32::MIN.into())),
        "INT64_MAX" | "LLONG_MAX" => Some(Int(i64::MAX)),
        "INT64_MIN" | "LLONG_MIN" => Some(Int(i64::MIN)),
        "FLT_MAX" => Some(Float(f32::MAX.into())),
        "DBL_MAX" => Some(Float(f64::MAX)),
        _ if let Some(hex) = digits.strip_prefix("0x") => i64::from_str_radix(hex, 16).map(Int).ok(),
        _ if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            i64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).map(Int).ok()
        }
        _ => digits.strip_suffix(['f', 'F']).unwrap_or(digits).parse().map(Float).ok(),
    }
}
