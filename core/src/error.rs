//! The one error type of every layer.

use std::fmt;

/// The result of anything in opsmith that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is missing, unknown or has a value that the op does not accept.
    Argument,
    /// Shapes do not fit each other or the op.
    Shape,
    /// A dtype is not one that the op takes.
    DType,
    /// An index into data is out of range.
    Index,
    /// The data has no result, as in an integer division by zero.
    Arithmetic,
    /// A size overflows or cannot be allocated.
    Memory,
    /// The op has no kernel for this backend or kind of tensor.
    Unsupported,
    /// The gradient asked for does not exist.
    Gradient,
    /// A device failed, or tensors are on different ones.
    Device,
    /// Processes that work together disagree, or one of them failed. Each of them gets this error.
    Collective,
    /// A file cannot be read or written, or is damaged.
    File,
    /// A shape rule needs an extent, rank or attribute that is not known yet. Inference turns this into an unknown.
    Undecided,
    /// A backend cannot take this call, as when a tensor is too large for its kernels. Dispatch tries the next way to run it.
    Declined,
}

/// An error, with the op that raised it. One pointer wide, so that results stay cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    op: Option<&'static str>,
    message: String,
}

impl Error {
    /// An error that belongs to no op yet. See also [`bail!`](crate::bail) and [`ensure!`](crate::ensure).
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, op: None, message: message.into() }))
    }

    /// Blames `op`. Where one op calls another, the message names both, the caller first.
    #[cold]
    pub fn in_op(mut self, op: &'static str) -> Self {
        if let Some(inner) = self.0.op.replace(op).filter(|&inner| inner != op) {
            self.0.message = format!("{inner}: {}", self.0.message);
        }
        self
    }

    /// Puts `context` in front of the message.
    #[cold]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {self}");
        self.0.op = None;
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The op that the caller invoked, if the error came from one.
    pub fn op(&self) -> Option<&'static str> {
        self.0.op
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.op {
            Some(op) => write!(f, "{op}: {}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

/// The message itself, since this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)) };
}

/// Returns an [`Error`]: `bail!(Shape, "`x` has rank {rank}; expected 4")`.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`Error`] unless the condition holds: `ensure!(k > 0, Argument, "`k` is {k}; expected at least 1")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}

/// The candidate that `name` most likely misspells.
pub fn nearest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing is quadratic, and nothing this long is a typo.
    let name: String = name.chars().take(64).collect();
    candidates.into_iter().min_by_key(|candidate| strsim::osa_distance(&name, candidate))
}
