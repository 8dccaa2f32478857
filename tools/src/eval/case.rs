//! The JSON form of cases and tensors.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use opsmith::{C128, Scalar, Tensor, runtime::layout::checked_count};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{filled, tensor_from_fn};

#[derive(Deserialize)]
pub struct Case {
    #[serde(default)]
    pub inputs: BTreeMap<String, Input>,
    pub steps: Vec<Step>,
    #[serde(default)]
    pub outputs: Vec<String>,
}

#[derive(Deserialize)]
pub struct Input {
    dtype: String,
    shape: Vec<usize>,
    data: Option<Vec<Value>>,
    fill: Option<Fill>,
}

#[derive(Deserialize)]
struct Fill {
    low: f64,
    high: f64,
    seed: u64,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a step needs `op` and `out`, or `grad`, `wrt` and `out`")]
pub enum Step {
    Op {
        op: String,
        #[serde(default)]
        args: Map<String, Value>,
        out: Vec<String>,
    },
    Grad {
        grad: String,
        seed: Option<String>,
        wrt: Vec<String>,
        out: Vec<String>,
    },
}

impl Case {
    /// The inputs, in order of name.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|(name, input)| input.tensor().with_context(|| format!("input `{name}`"))).collect()
    }
}

impl Input {
    fn tensor(&self) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype.parse()?, &self.shape);
        match (&self.data, &self.fill) {
            (Some(data), None) => {
                let count = checked_count(shape, dtype)?;
                ensure!(data.len() == count, "shape {shape:?} has {count} elements, but `data` has {}", data.len());
                let element =
                    |value| Ok(scalar(value).with_context(|| format!("{value} is not a number"))?.to_dtype(dtype)?);
                let values = data.iter().map(element).collect::<Result<Vec<_>>>()?;
                Ok(tensor_from_fn(dtype, shape, |position| values[position])?)
            }
            (None, Some(fill)) => Ok(filled(dtype, shape, (fill.low, fill.high), fill.seed)?),
            _ => bail!("expected either `data` or `fill`"),
        }
    }
}

/// A bool, a number, `"nan"`, `"inf"`, `"-inf"`, or `[re, im]`.
pub fn scalar(value: &Value) -> Option<Scalar> {
    Some(match value {
        Value::Bool(value) => Scalar::Bool(*value),
        Value::Number(number) => number.as_i64().map(Scalar::Int).or(number.as_f64().map(Scalar::Float))?,
        Value::String(text) if matches!(text.as_str(), "nan" | "inf" | "-inf") => Scalar::Float(text.parse().ok()?),
        Value::Array(parts) if let [re, im] = parts.as_slice() => {
            Scalar::Complex(C128::new(scalar(re)?.to_f64(), scalar(im)?.to_f64()))
        }
        _ => return None,
    })
}

pub fn to_json(tensor: &Tensor) -> Result<Value> {
    let float = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string().to_lowercase()) };
    let element = |value| match value {
        Scalar::Bool(value) => json!(value),
        Scalar::Int(value) => json!(value),
        Scalar::Float(value) => float(value),
        Scalar::Complex(z) => json!([float(z.re), float(z.im)]),
    };
    let data: Vec<_> = tensor.to_scalars()?.into_iter().map(element).collect();
    Ok(json!({"dtype": tensor.dtype().name(), "shape": tensor.dims()?, "data": data}))
}
