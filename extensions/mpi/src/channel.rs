//! A sequence of calls that every rank makes. Each opens with a round in which every rank tells every other what it is
//! doing, so all come to the same verdict, and are still in step after an error. Small data travels in that round.

use std::{ffi::c_int, fmt, io::Write, slice};

use opsmith::{
    DType, Element, Error, ErrorKind, Result,
    runtime::{bail, error},
};

use crate::transport::{AbortOnPanic, Line, Wait};

/// The most bytes of one part of a description, and of the data beside it. Together they stay below 4 KiB, from which
/// Open MPI needs a handshake.
const MAX_FIELD: usize = 448;
const MAX_INLINE: usize = 2048;
const MAX_HEADER: usize = 2 + FIELDS.len() * (MAX_FIELD + 1) + MAX_INLINE;

const FIELDS: [&str; 4] = ["op", "attributes", "dtype", "shape"];
const SEPARATOR: u8 = 0;

/// What stands for the op of a rank that has failed, and of one that is exiting.
const FAILURE: &str = "failure";
pub const EXIT: &str = "exit";

/// What the ranks must agree on.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub op: &'a str,
    pub attrs: fmt::Arguments<'a>,
    pub tensor: Option<(DType, &'a [usize])>,
}

impl<'a> Call<'a> {
    /// A call with no arguments.
    pub fn bare(op: &'a str) -> Self {
        Self { op, attrs: format_args!(""), tensor: None }
    }

    /// Appends the length of the description, and then each of the [`FIELDS`].
    fn describe(&self, header: &mut Vec<u8>) {
        header.extend([0; 2]);
        push_field(header, format_args!("{}", self.op));
        push_field(header, self.attrs);
        if let Some((dtype, shape)) = self.tensor {
            push_field(header, format_args!("{dtype}"));
            push_field(header, format_args!("{shape:?}"));
        }
        let len = (header.len() - 2) as u16;
        header[..2].copy_from_slice(&len.to_le_bytes());
    }
}

/// A field that is too long ends in a hash of all of it, so that two that differ still do.
fn push_field(header: &mut Vec<u8>, field: fmt::Arguments) {
    let start = header.len();
    header.write_fmt(field).expect("a `Vec` takes any bytes");
    if header.len() - start > MAX_FIELD {
        let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let tail = format!("... ({:016x})", header[start..].iter().fold(0xcbf2_9ce4_8422_2325, fnv));
        header.truncate(start + MAX_FIELD - tail.len());
        header.extend(tail.bytes());
    }
    header.push(SEPARATOR);
}

/// A header's description, and the bytes that follow it.
fn parse(header: &[u8]) -> (&[u8], &[u8]) {
    header[2..].split_at(u16::from_le_bytes([header[0], header[1]]).into())
}

/// One rank's end of a sequence of calls.
pub struct Channel {
    rank: usize,
    size: usize,
    line: Line,
    /// A header to and from each rank.
    outbox: Vec<Vec<u8>>,
    inbox: Vec<[u8; MAX_HEADER]>,
}

impl Channel {
    pub fn new(rank: usize, size: usize, tag: c_int) -> Self {
        Self { rank, size, line: Line::new(tag), outbox: vec![Vec::new(); size], inbox: vec![[0; MAX_HEADER]; size] }
    }

    /// Runs `body` as this rank's part of `call`. If the ranks disagree, or one's `body` fails before its first
    /// exchange, they all get a [`Collective`](ErrorKind::Collective) error. It must not fail between exchanges.
    pub fn run(&mut self, call: Call, body: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        if self.size == 1 {
            return body(&mut Session { channel: self, unannounced: None });
        }
        // The others would wait for the rest of the call.
        let _guard = AbortOnPanic::new();
        let mut session = Session { channel: self, unannounced: Some(call) };
        match (body(&mut session), session.unannounced.is_some()) {
            (outcome, false) => outcome,
            (Ok(()), true) => self.announce(call, |_| &[]),
            (Err(error), true) => Err(self.fail(&error)),
        }
    }

    /// Takes this rank's turn only to tell the others of `error`.
    pub fn fail(&mut self, error: &Error) -> Error {
        let _others = self.announce(Call { op: FAILURE, attrs: format_args!("{error}"), tensor: None }, |_| &[]);
        Error::new(ErrorKind::Collective, format!("rank {} failed: {error}", self.rank))
    }

    /// The opening round, with the bytes that `inline` has for each rank.
    fn announce<'a>(&mut self, call: Call, inline: impl Fn(usize) -> &'a [u8]) -> Result<()> {
        let (own, mut description) = (self.rank, std::mem::take(&mut self.outbox[self.rank]));
        description.clear();
        call.describe(&mut description);
        self.inbox[own][..description.len()].copy_from_slice(&description);
        for (rank, header) in self.outbox.iter_mut().enumerate().filter(|&(rank, _)| rank != own) {
            header.clone_from(&description);
            header.extend_from_slice(inline(rank));
        }
        let sends = self.outbox.iter().map(|header| &header[..]).enumerate();
        let receives = self.inbox.iter_mut().map(|header| &mut header[..]).enumerate();
        self.line.transfer(Wait::ForRanks, sends, receives.filter(|&(rank, _)| rank != own));
        self.outbox[own] = description;
        match self.inbox.iter().position(|header| parse(header).0 != parse(&self.inbox[0]).0) {
            None => Ok(()),
            Some(dissenter) => self.diagnose(dissenter),
        }
    }

    /// Says why the round failed, given a rank whose description is not that of rank 0.
    #[cold]
    fn diagnose(&self, dissenter: usize) -> Result<()> {
        let field = |rank: usize, at: usize| {
            let mut fields = parse(&self.inbox[rank]).0.split(|&byte| byte == SEPARATOR);
            String::from_utf8_lossy(fields.nth(at).unwrap_or_default())
        };
        let doing = |op: &str| (0..self.size).find(|&rank| field(rank, 0) == op);
        if let Some(rank) = doing(FAILURE) {
            bail!(Collective, "rank {rank} failed: {}", field(rank, 1));
        }
        if let Some(rank) = doing(EXIT) {
            let waiting = if rank == 0 { dissenter } else { 0 };
            bail!(Collective, "rank {rank} has exited, but rank {waiting} called `{}`", field(waiting, 0));
        }
        let at = (0..FIELDS.len()).find(|&at| field(0, at) != field(dissenter, at)).unwrap_or(0);
        let (what, first, other) = (FIELDS[at], field(0, at), field(dissenter, at));
        Err(error!(
            Collective,
            "the ranks disagree on the {what}: rank 0 has `{first}`, but rank {dissenter} has `{other}`"
        ))
    }
}

/// One call in progress.
pub struct Session<'a> {
    channel: &'a mut Channel,
    unannounced: Option<Call<'a>>,
}

impl Session<'_> {
    pub fn rank(&self) -> usize {
        self.channel.rank
    }

    pub fn size(&self) -> usize {
        self.channel.size
    }

    /// Sends each other rank what `send` has for it, and fills each slice of `receives` from the rank that it names,
    /// unless that is this one. The two ends must come to the same length. Only a call's first exchange can fail.
    pub fn exchange<'a, 'b, T: Element>(
        &mut self,
        send: impl Fn(usize) -> &'a [T],
        receives: impl Iterator<Item = (usize, &'b mut [T])>,
    ) -> Result<()> {
        let (own, size, call) = (self.rank(), self.size(), self.unannounced.take());
        if size == 1 {
            return Ok(());
        }
        let is_inline = |bytes: &[u8]| call.is_some() && bytes.len() <= MAX_INLINE;
        let send = |rank| bytemuck::cast_slice::<T, u8>(send(rank));
        if let Some(call) = call {
            self.channel
                .announce(call, |rank| Some(send(rank)).filter(|bytes| is_inline(bytes)).unwrap_or_default())?;
        }
        let Channel { line, inbox, .. } = &mut *self.channel;
        let receives = receives.filter(|&(rank, _)| rank != own).filter_map(|(rank, elements)| {
            // SAFETY: the ranks have agreed on the dtype, so the bytes that arrive are those of valid elements.
            let bytes = unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
            if !is_inline(bytes) {
                return Some((rank, bytes));
            }
            bytes.copy_from_slice(&parse(&inbox[rank]).1[..bytes.len()]);
            None
        });
        // Each rank starts with the next one, so that they do not all send to the same at once.
        let sends = (own + 1..size).chain(0..own).map(|rank| (rank, send(rank)));
        line.transfer(Wait::ForData, sends.filter(|(_, bytes)| !is_inline(bytes)), receives);
        Ok(())
    }
}
