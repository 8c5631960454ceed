//! A Redis server that data is moved from.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use percent_encoding::percent_decode_str;

use crate::cli::failure::Failure;

/// A server that is preparing a snapshot sends a newline each second, and then a ping every ten.
const SILENCE: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE: u64 = 64 << 10;
const MAX_DEPTH: usize = 8;

#[derive(Clone)]
pub struct Source {
    /// Its host and port.
    pub name: String,
    /// The words of `AUTH`, if any.
    login: Vec<Vec<u8>>,
    pub database: Option<u64>,
}

pub struct Connection {
    pub stream: BufReader<TcpStream>,
    /// How many bytes of replies have been read.
    pub bytes_read: u64,
}

/// In RESP2.
pub enum Reply {
    Text(Bytes),
    Integer(i64),
    Array(Vec<Reply>),
    Nil,
    Error(String),
}

impl Source {
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let usage = || {
            Failure::Usage(
                "the server must look like redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]".into(),
            )
        };
        let uri: Uri = url.trim().parse().map_err(|_| usage())?;
        if !matches!(uri.scheme_str(), Some("redis" | "valkey")) {
            let advice = "only redis:// is spoken; for TLS, use a tunnel or the file from `redis-cli --tls --rdb`";
            return Err(Failure::Usage(advice.into()));
        }
        let authority = uri
            .authority()
            .filter(|_| uri.query().is_none())
            .ok_or_else(usage)?;
        let (login, address) = authority
            .as_str()
            .rsplit_once('@')
            .unwrap_or(("", authority.as_str()));
        let login = login.splitn(2, ':').filter(|word| !word.is_empty());
        let mut login = Vec::from_iter(login.map(|word| percent_decode_str(word).collect()));
        if login.is_empty() {
            login.extend(std::env::var("REDISCLI_AUTH").map(String::into_bytes));
        }
        let database = Some(uri.path().trim_matches('/')).filter(|it| !it.is_empty());
        let has_port = address != authority.host();
        Ok(Self {
            name: if has_port {
                address.into()
            } else {
                format!("{address}:6379")
            },
            login,
            database: database.map(str::parse).transpose().map_err(|_| usage())?,
        })
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in self.name.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        stream.set_write_timeout(Some(SILENCE))?;
        let mut connection = Connection {
            stream: BufReader::with_capacity(1 << 16, stream),
            bytes_read: 0,
        };
        if !self.login.is_empty() {
            connection.call(&[&[b"AUTH".to_vec()], &self.login[..]].concat())?;
        }
        connection.call(&["PING"])?;
        connection
            .stream
            .get_ref()
            .set_read_timeout(Some(SILENCE))?;
        Ok(connection)
    }

    /// Names the server in what has gone wrong with it.
    pub fn failure(&self, cause: io::Error) -> Failure {
        Failure::Other(format!("{}: {cause}", self.name))
    }
}

impl Connection {
    /// An error of the server's is one of this call.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Reply> {
        self.send(&command(words))?;
        self.read()?.checked()
    }

    pub fn send(&mut self, commands: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(commands)
    }

    pub fn read(&mut self) -> io::Result<Reply> {
        self.read_nested(0)
    }

    /// The next line that is not empty, without its end.
    pub fn read_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            let mut limited = self.stream.by_ref().take(MAX_LINE);
            self.bytes_read += limited.read_until(b'\n', &mut line)? as u64;
            if !line.ends_with(b"\n") {
                return Err(io::Error::other("the connection was closed"));
            }
        }
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into())
    }

    fn read_nested(&mut self, depth: usize) -> io::Result<Reply> {
        let line = self.read_line()?;
        let (kind, rest) = line.split_at_checked(1).ok_or_else(unexpected)?;
        Ok(match (kind, rest.parse::<i64>()) {
            ("+", _) => Reply::Text(rest.to_owned().into()),
            ("-", _) => Reply::Error(rest.into()),
            (":", Ok(number)) => Reply::Integer(number),
            ("$" | "*", Ok(-1)) => Reply::Nil,
            ("$", Ok(length @ 0..)) => {
                let mut text = Vec::new();
                let mut with_end = self.stream.by_ref().take(length as u64 + 2);
                self.bytes_read += with_end.read_to_end(&mut text)? as u64;
                if with_end.limit() > 0 {
                    return Err(io::Error::other("the connection was closed"));
                }
                text.truncate(length as usize);
                Reply::Text(text.into())
            }
            ("*", Ok(count @ 0..)) if depth < MAX_DEPTH => {
                let items = (0..count).map(|_| self.read_nested(depth + 1));
                Reply::Array(items.collect::<io::Result<_>>()?)
            }
            _ => return Err(unexpected()),
        })
    }
}

impl Reply {
    pub fn checked(self) -> io::Result<Self> {
        match self {
            Self::Error(message) => Err(io::Error::other(message)),
            reply => Ok(reply),
        }
    }

    /// All the texts in it, however deep.
    pub fn texts(self) -> Vec<Bytes> {
        match self {
            Self::Text(text) => vec![text],
            Self::Array(items) => items.into_iter().flat_map(Self::texts).collect(),
            _ => Vec::new(),
        }
    }
}

pub fn command(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

pub fn unexpected() -> io::Error {
    io::Error::other("it does not answer as Redis does")
}
