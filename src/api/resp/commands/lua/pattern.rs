//! Lua 5.1's patterns, matched within the limits of a run.
//!
//! A pattern is compiled to a list of items, and matched by backtracking. That can take exponential
//! time, as `a*a*a*a*b` does on a row of `a`, so every step is counted.

use std::ops::Range;

use super::limits::{Exceeded, Limits};

const MAX_LENGTH: usize = 64 << 10;
const MAX_CAPTURES: usize = 32;
/// Each is one level of recursion.
const MAX_REPETITIONS: usize = 200;

pub struct Pattern {
    items: Vec<Item>,
    is_anchored: bool,
    capture_count: usize,
}

/// What a `^` at the start of a pattern means. In `gmatch` it is no anchor.
#[derive(Clone, Copy, PartialEq)]
pub enum Caret {
    Anchor,
    Literal,
}

pub struct Match {
    pub whole: Range<usize>,
    pub captures: Vec<Capture>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Capture {
    Text(Range<usize>),
    /// `()`.
    Position(usize),
}

enum Item {
    One(ByteSet),
    /// `?` and `*`, with the most that they take. `+` is `One` and then `*`.
    Greedy(ByteSet, usize),
    /// `-`.
    Lazy(ByteSet),
    Open(usize),
    Close(usize),
    Position(usize),
    /// `%1`.
    SameAs(usize),
    /// `%b()`.
    Balanced(u8, u8),
    /// `%f[...]`.
    Frontier(ByteSet),
    End,
}

#[derive(Clone, Copy, Default)]
struct ByteSet([u64; 4]);

impl Pattern {
    pub fn compile(text: &[u8], caret: Caret) -> Result<Self, &'static str> {
        if text.len() > MAX_LENGTH {
            return Err("a pattern has at most 64 KiB");
        }
        let unanchored = text.strip_prefix(b"^").filter(|_| caret == Caret::Anchor);
        let mut compiler = Compiler {
            rest: unanchored.unwrap_or(text),
            items: Vec::new(),
            open: Vec::new(),
            capture_count: 0,
        };
        while !compiler.rest.is_empty() {
            compiler.add_item()?;
        }

        let Compiler { items, open, .. } = &compiler;
        let is_repetition = |item: &&Item| matches!(item, Item::Greedy(..) | Item::Lazy(_));
        if items.iter().filter(is_repetition).count() > MAX_REPETITIONS {
            return Err("pattern too complex");
        }
        if !open.is_empty() {
            return Err("unfinished capture");
        }
        Ok(Self {
            items: compiler.items,
            is_anchored: unanchored.is_some(),
            capture_count: compiler.capture_count,
        })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.items.capacity() * size_of::<Item>()
    }

    pub fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    /// The first match that begins at `start` or, without an anchor, after it.
    pub fn find(
        &self,
        subject: &[u8],
        start: usize,
        limits: &Limits,
    ) -> Result<Option<Match>, Exceeded> {
        let mut matcher = Matcher {
            subject,
            captures: vec![Capture::Position(0); self.capture_count],
            limits,
        };
        let attempts = if self.is_anchored { 1 } else { usize::MAX };
        for start in (start..=subject.len()).take(attempts) {
            if let Some(end) = matcher.match_at(&self.items, start)? {
                return Ok(Some(Match {
                    whole: start..end,
                    captures: matcher.captures,
                }));
            }
        }
        Ok(None)
    }
}

struct Compiler<'a> {
    rest: &'a [u8],
    items: Vec<Item>,
    /// The captures that have yet to be closed.
    open: Vec<usize>,
    capture_count: usize,
}

impl Compiler<'_> {
    fn add_item(&mut self) -> Result<(), &'static str> {
        let (item, rest) = match self.rest {
            [b'(', b')', rest @ ..] => (Item::Position(self.new_capture()?), rest),
            [b'(', rest @ ..] => {
                let index = self.new_capture()?;
                self.open.push(index);
                (Item::Open(index), rest)
            }
            [b')', rest @ ..] => {
                let index = self.open.pop().ok_or("invalid pattern capture")?;
                (Item::Close(index), rest)
            }
            [b'$'] => (Item::End, &[][..]),
            [b'%', b'b', open, close, rest @ ..] => (Item::Balanced(*open, *close), rest),
            [b'%', b'b', ..] => return Err("unbalanced pattern"),
            [b'%', b'f', b'[', rest @ ..] => {
                let (set, rest) = ByteSet::parse_brackets(rest)?;
                (Item::Frontier(set), rest)
            }
            [b'%', b'f', ..] => return Err("missing '[' after '%f' in pattern"),
            [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                let index = usize::from(digit - b'0').checked_sub(1);
                let is_closed = |it: &usize| *it < self.capture_count && !self.open.contains(it);
                let index = index.filter(is_closed).ok_or("invalid capture index")?;
                (Item::SameAs(index), rest)
            }
            text => match ByteSet::parse(text)? {
                (set, [b'?', rest @ ..]) => (Item::Greedy(set, 1), rest),
                (set, [b'*', rest @ ..]) => (Item::Greedy(set, usize::MAX), rest),
                (set, [b'+', rest @ ..]) => {
                    self.items.push(Item::One(set));
                    (Item::Greedy(set, usize::MAX), rest)
                }
                (set, [b'-', rest @ ..]) => (Item::Lazy(set), rest),
                (set, rest) => (Item::One(set), rest),
            },
        };
        self.items.push(item);
        self.rest = rest;
        Ok(())
    }

    fn new_capture(&mut self) -> Result<usize, &'static str> {
        if self.capture_count == MAX_CAPTURES {
            return Err("too many captures");
        }
        self.capture_count += 1;
        Ok(self.capture_count - 1)
    }
}

impl ByteSet {
    /// The set that the text begins with, and what follows it.
    fn parse(text: &[u8]) -> Result<(Self, &[u8]), &'static str> {
        match text {
            [] | [b'%'] => Err("malformed pattern (ends with '%')"),
            [b'.', rest @ ..] => Ok((Self::default().inverted(), rest)),
            [b'%', letter, rest @ ..] => Ok((Self::of_class(*letter), rest)),
            [b'[', rest @ ..] => Self::parse_brackets(rest),
            [byte, rest @ ..] => Ok((Self::of([*byte]), rest)),
        }
    }

    /// The text begins after the `[`. A `]` in the first place stands for itself.
    fn parse_brackets(text: &[u8]) -> Result<(Self, &[u8]), &'static str> {
        let inverted = text.strip_prefix(b"^");
        let members = inverted.unwrap_or(text);
        let mut rest = members;
        let mut set = Self::default();
        loop {
            let more;
            (more, rest) = match rest {
                [] | [b'%'] => return Err("malformed pattern (missing ']')"),
                [b']', after @ ..] if rest.len() < members.len() => {
                    return Ok((inverted.map_or(set, |_| set.inverted()), after));
                }
                [b'%', letter, after @ ..] => (Self::of_class(*letter), after),
                [low, b'-', high, after @ ..] if *high != b']' => (Self::of(*low..=*high), after),
                [byte, after @ ..] => (Self::of([*byte]), after),
            };
            set = Self(std::array::from_fn(|word| set.0[word] | more.0[word]));
        }
    }

    /// What `%` and this letter stand for, in the C locale.
    fn of_class(letter: u8) -> Self {
        let is_member: fn(&u8) -> bool = match letter.to_ascii_lowercase() {
            b'a' => u8::is_ascii_alphabetic,
            b'c' => u8::is_ascii_control,
            b'd' => u8::is_ascii_digit,
            b'l' => u8::is_ascii_lowercase,
            b'p' => u8::is_ascii_punctuation,
            b's' => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
            b'u' => u8::is_ascii_uppercase,
            b'w' => u8::is_ascii_alphanumeric,
            b'x' => u8::is_ascii_hexdigit,
            b'z' => |byte| *byte == 0,
            _ => return Self::of([letter]),
        };
        let set = Self::of((0..0x80).filter(is_member));
        if letter.is_ascii_uppercase() {
            set.inverted()
        } else {
            set
        }
    }

    fn of(bytes: impl IntoIterator<Item = u8>) -> Self {
        let mut set = Self::default();
        for byte in bytes {
            set.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        set
    }

    fn inverted(self) -> Self {
        Self(self.0.map(|word| !word))
    }

    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }
}

struct Matcher<'a> {
    subject: &'a [u8],
    /// Backtracking need not undo them, since every match sets each one anew before it uses it.
    captures: Vec<Capture>,
    limits: &'a Limits,
}

impl Matcher<'_> {
    /// Where a match of the items that begins at this position ends.
    fn match_at(&mut self, items: &[Item], mut at: usize) -> Result<Option<usize>, Exceeded> {
        for (index, item) in items.iter().enumerate() {
            self.limits.spend(1)?;
            let later_items = &items[index + 1..];
            let text = &self.subject[at..];
            let length = match item {
                Item::Greedy(set, most) => {
                    let run = text.iter().take(*most).take_while(|it| set.contains(**it));
                    let run = run.count();
                    self.limits.spend(run)?;
                    return self.first_match(later_items, (at..=at + run).rev());
                }
                Item::Lazy(set) => {
                    let run = text.iter().take_while(|it| set.contains(**it));
                    let starts = (at + 1..).zip(run).map(|(start, _)| start);
                    return self.first_match(later_items, std::iter::once(at).chain(starts));
                }
                item => self.length_of(item, at)?,
            };
            match length {
                Some(length) => at += length,
                None => return Ok(None),
            }
        }
        Ok(Some(at))
    }

    fn first_match(
        &mut self,
        items: &[Item],
        starts: impl Iterator<Item = usize>,
    ) -> Result<Option<usize>, Exceeded> {
        for start in starts {
            if let Some(end) = self.match_at(items, start)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// How many bytes an item takes that has no choice, or `None` if it does not match.
    fn length_of(&mut self, item: &Item, at: usize) -> Result<Option<usize>, Exceeded> {
        let (before, text) = self.subject.split_at(at);
        Ok(match *item {
            Item::One(set) => text.first().filter(|it| set.contains(**it)).map(|_| 1),
            Item::Open(index) => self.capture(index, Capture::Text(at..at)),
            Item::Position(index) => self.capture(index, Capture::Position(at)),
            Item::Close(index) => {
                if let Capture::Text(range) = &mut self.captures[index] {
                    range.end = at;
                }
                Some(0)
            }
            Item::SameAs(index) => match &self.captures[index] {
                Capture::Text(range) => {
                    self.limits.spend(range.len())?;
                    let captured = &self.subject[range.clone()];
                    text.starts_with(captured).then_some(range.len())
                }
                Capture::Position(_) => None,
            },
            Item::Balanced(open, close) if text.first() == Some(&open) => {
                let length = balanced_length(text, open, close);
                self.limits.spend(length.unwrap_or(text.len()))?;
                length
            }
            Item::Frontier(set) => {
                let is_in = |byte: Option<&u8>| set.contains(*byte.unwrap_or(&0));
                (!is_in(before.last()) && is_in(text.first())).then_some(0)
            }
            Item::End => text.is_empty().then_some(0),
            Item::Balanced(..) => None,
            Item::Greedy(..) | Item::Lazy(_) => unreachable!("`match_at` tries the choices"),
        })
    }

    fn capture(&mut self, index: usize, capture: Capture) -> Option<usize> {
        self.captures[index] = capture;
        Some(0)
    }
}

/// The length of a text that begins with `open`, up to the `close` that belongs to that.
fn balanced_length(text: &[u8], open: u8, close: u8) -> Option<usize> {
    let mut depth = 1;
    let end = text[1..].iter().position(|&byte| {
        if byte == close {
            depth -= 1;
        } else if byte == open {
            depth += 1;
        }
        depth == 0
    })?;
    Some(end + 2)
}
