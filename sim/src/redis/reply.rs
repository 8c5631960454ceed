//! Replies in RESP2, and what an error claims was applied.

use std::fmt;
use std::io;

use ringkv::Applied;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// How docs/redis.md says that an error ends if the command may have changed something.
const MAY_HAVE_TAKEN_EFFECT: &str = "(it may have taken effect)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A status or a bulk string.
    Text(String),
    Integer(i64),
    Nil,
    Array(Vec<Reply>),
    Error(String),
}

impl Reply {
    pub async fn read(stream: &mut (impl AsyncBufRead + Unpin + Send)) -> io::Result<Self> {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        let (kind, rest) = line
            .strip_suffix("\r\n")
            .and_then(|line| line.split_at_checked(1))
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = || rest.parse::<usize>().map_err(io::Error::other);

        Ok(match kind {
            "+" => Self::Text(rest.into()),
            "-" => Self::Error(rest.into()),
            ":" => Self::Integer(rest.parse().map_err(io::Error::other)?),
            "$" | "*" if rest == "-1" => Self::Nil,
            "$" => {
                let mut bytes = vec![0; length()? + 2];
                stream.read_exact(&mut bytes).await?;
                Self::Text(String::from_utf8_lossy(&bytes[..bytes.len() - 2]).into())
            }
            "*" => {
                let mut items = Vec::new();
                for _ in 0..length()? {
                    items.push(Box::pin(Self::read(stream)).await?);
                }
                Self::Array(items)
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        })
    }

    /// Its texts, however deep they lie.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Self::Text(text) => vec![text],
            Self::Array(replies) => replies.iter().flat_map(Self::texts).collect(),
            _ => Vec::new(),
        }
    }

    /// An error's first word, such as `ERR` or `TRYAGAIN`.
    pub fn error_kind(&self) -> Option<&str> {
        match self {
            Self::Error(text) => text.split(' ').next(),
            _ => None,
        }
    }

    /// What an error says of its command. `None` for a reply that is no error.
    pub fn applied(&self) -> Option<Applied> {
        match self {
            Self::Error(text) if text.ends_with(MAY_HAVE_TAKEN_EFFECT) => Some(Applied::Unknown),
            Self::Error(_) => Some(Applied::No),
            _ => None,
        }
    }
}

/// As a scenario writes it after `->`.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Error(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Nil => f.write_str("nil"),
            Self::Array(items) => {
                let items = Vec::from_iter(items.iter().map(Self::to_string));
                write!(f, "[{}]", items.join(" "))
            }
        }
    }
}
